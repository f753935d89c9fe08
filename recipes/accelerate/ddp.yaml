# accelerate launch --config_file recipes/accelerate/ddp.yaml --num_processes 4 -m rlcd train ...
#
# Each GPU holds the whole model and takes a share of every step. Use this if the model fits.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
