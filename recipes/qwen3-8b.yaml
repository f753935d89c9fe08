# rlcd train qwen3-8b data=FILE --label COLUMN
#
# Estimated GPU memory, with gradient checkpointing: 27 GB for LoRA, 12 GB with method=qlora
# and pack_tokens=2048, and 139 GB with method=full. --dry-run estimates it for your data.
base: Qwen/Qwen3-8B
