# rlcd train qwen3.5-4b data=FILE --label COLUMN
# Memory: TBD
base: Qwen/Qwen3.5-4B
