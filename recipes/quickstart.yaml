# rlcd train quickstart
#
# Trains on the sample of support messages. It needs no GPU, and about 2 GB of memory.
data: ../data/support.jsonl
base: HuggingFaceTB/SmolLM2-135M-Instruct
out: checkpoints/quickstart
epochs: 4
baseline_rows: 50
