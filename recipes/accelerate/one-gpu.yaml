# accelerate launch --config_file recipes/accelerate/one-gpu.yaml -m rlcd train ...
#
# The same as `rlcd train ...`. In all these files, the recipe sets the precision.
compute_environment: LOCAL_MACHINE
distributed_type: "NO"
num_machines: 1
num_processes: 1
