# rlcd train qwen3-4b data=FILE --label COLUMN
# Memory: TBD
base: Qwen/Qwen3-4B
