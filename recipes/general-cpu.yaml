# rlcd train general-cpu
#
# A base for questions that it has never seen. It downloads public data sets from the Hub, and
# is sized for 3 GB of memory and about an hour on two cores.
base: HuggingFaceTB/SmolLM2-135M-Instruct
out: checkpoints/general-cpu
mixture: {clinc150: 6, hwu64: 4, goemotions: 5, opinions: 3, snli_cad: 1, arc: 0.5, boolq: 0.25}
# This base is at chance on stsb, which would only flatten its other answers.
calibration_tasks: [banking77, clapnq]
mixture_rows: 6000
context_words: 150
epochs: 1
batch_tokens: 700
kl_share: 0
