# rlcd train general
#
# A base for questions that it has never seen. It downloads public data sets from the Hub, and
# is sized for one GPU of 24 GB.
base: Qwen/Qwen3-4B
out: checkpoints/general
mixture: {clinc150: 3, hwu64: 2, goemotions: 4, opinions: 1, snli_cad: 2, arc: 1, boolq: 2}
calibration_tasks: [banking77, clapnq, stsb]
mixture_rows: 60000
context_words: 3000
epochs: 1
batch_tokens: 8000
