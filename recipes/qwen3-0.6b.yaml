# rlcd train qwen3-0.6b data=FILE --label COLUMN
#
# Estimated GPU memory, with gradient checkpointing: 5 GB for LoRA, 3 GB with method=qlora
# and pack_tokens=2048, and 12 GB with method=full. --dry-run estimates it for your data.
base: Qwen/Qwen3-0.6B
