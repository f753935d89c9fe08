"""Run the command line as `python -m rlcd`, which is how `accelerate launch` starts it."""

from rlcd.cli.main import program

program()
