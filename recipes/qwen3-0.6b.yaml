# rlcd train qwen3-0.6b data=FILE --label COLUMN
# Memory: TBD
base: Qwen/Qwen3-0.6B
