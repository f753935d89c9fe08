# rlcd train qwen3-8b data=FILE --label COLUMN
# Memory: TBD
base: Qwen/Qwen3-8B
