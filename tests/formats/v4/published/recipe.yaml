data: null
test: null
time: null
label: []
tags: []
state: []
questions:
  colour:
    type: choice
    instructions: Which colour?
    criteria:
      red: null
      green: Like grass
      blue: null
  loud:
    type: noul
    instructions: Is it loud?
  size:
    type: score
    instructions: How big?
    criteria:
    - small
    - fair
    - huge
group: null
complete_feedback: false
unseen: false
base: tests/published
seed: 0
mixture: {}
calibration_tasks: []
mixture_rows: 20000
context_words: 150
folds: 0
fine_tune: null
holdout: 0.4
readout: learned
max_error: null
costs: {}
baseline_rows: 0
reward: log
gradient: exact
samples: 8
open_share: 1.0
kl_share: 0.25
kl_weight: 3.0
hint_weight: 0.0
disturb_share: 0.5
undisturbed: []
page_options: 0
method: lora
lora_rank: 4
epochs: 3
max_steps: null
batch_tokens: 955
learning_rate: 0.005
head_learning_rate: 0.01
start_weight: 0.0
max_grad_norm: 1.0
device: cpu
precision: fp32
pack_tokens: 2048
gradient_checkpointing: false
compile: false
eval_steps: null
save_steps: null
report_to: []
