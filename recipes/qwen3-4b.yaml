# rlcd train qwen3-4b data=FILE --label COLUMN
#
# Estimated GPU memory, with gradient checkpointing: 15 GB for LoRA, 7 GB with method=qlora
# and pack_tokens=2048, and 74 GB with method=full. --dry-run estimates it for your data.
base: Qwen/Qwen3-4B
