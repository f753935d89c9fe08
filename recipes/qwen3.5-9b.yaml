# rlcd train qwen3.5-9b data=FILE --label COLUMN
#
# Estimated GPU memory, with gradient checkpointing: 30 GB for LoRA, 14 GB with method=qlora
# and pack_tokens=2048, and 144 GB with method=full. --dry-run estimates it for your data.
base: Qwen/Qwen3.5-9B
