# accelerate launch --config_file recipes/accelerate/fsdp.yaml --num_processes 4 -m rlcd train ...
#
# The GPUs share the weights, gradients and optimiser state. Use this for full fine-tuning.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 2
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: SHARDED_STATE_DICT
  fsdp_cpu_ram_efficient_loading: false
