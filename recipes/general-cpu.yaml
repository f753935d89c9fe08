# rlcd train general-cpu
#
# A base for questions that it has never seen. It downloads public data sets from the Hub, and
# is sized for 3 GB of memory and about an hour on two cores.
base: HuggingFaceTB/SmolLM2-135M-Instruct
out: checkpoints/general-cpu
mixture: {clinc150: 5, hwu64: 3, goemotions: 6, snli_cad: 2, arc: 1, boolq: 0.5}
calibration_tasks: [banking77, clapnq, stsb]
mixture_rows: 9000
context_words: 150
epochs: 1
batch_tokens: 1200
kl_share: 0
