# rlcd train published data=FILE --label COLUMN
#
# Starts from a published decision model of 27B parameters, under Apache-2.0, and keeps its skill on
# new questions. It downloads about 55 GB. --dry-run estimates the GPU memory for your data, and
# method=qlora needs the least. This recipe has not been run on the real weights.
base: vllm-sr/d3-turbo
