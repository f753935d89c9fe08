# rlcd train qwen3.5-0.8b data=FILE --label COLUMN
#
# Estimated GPU memory, with gradient checkpointing: 6 GB for LoRA, 4 GB with method=qlora
# and pack_tokens=2048, and 14 GB with method=full. --dry-run estimates it for your data.
base: Qwen/Qwen3.5-0.8B
