# rlcd train qwen3.5-0.8b data=FILE --label COLUMN
# Memory: TBD
base: Qwen/Qwen3.5-0.8B
