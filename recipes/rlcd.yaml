# rlcd train rlcd
#
# The sampled objective on the sample data. It needs no GPU, and about 2 GB of memory.
data: ../data/support.jsonl
base: HuggingFaceTB/SmolLM2-135M-Instruct
out: checkpoints/rlcd
gradient: sampled
epochs: 4
baseline_rows: 50
