# rlcd train qwen3.5-4b data=FILE --label COLUMN
#
# Estimated GPU memory, with gradient checkpointing: 17 GB for LoRA, 8 GB with method=qlora
# and pack_tokens=2048, and 75 GB with method=full. --dry-run estimates it for your data.
base: Qwen/Qwen3.5-4B
