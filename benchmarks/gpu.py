"""Every figure for a GPU, on random weights, in under 8 minutes: gpu.py BANKING77/train.csv

Each part runs in a process of its own, and one that fails or runs out of time is named.
With --small, the models are a few narrow layers, which tries the parts on a CPU.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SECONDS, PART_SECONDS = 470, 170
SAVE = """
import sys, torch
from rlcd.backbones.causal.shapes import random_model, shape_config
from rlcd.backbones.device import choose_device
from rlcd.backbones.files import load_tokenizer
path, tokenizer, small = sys.argv[1], load_tokenizer(sys.argv[2]), sys.argv[3:]
config = shape_config("qwen3-4b")
if small:
    config.update({"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128})
    config.update({"layer_types": config.layer_types[:2], "head_dim": 16})
random_model(config, torch.bfloat16, choose_device()).save_pretrained(path)
tokenizer.save_pretrained(path)
"""
HTTP = """
import sys, rlcd
from rlcd.bench.serving import http_ratio
from rlcd.data.examples import read_training_data
model = rlcd.load(sys.argv[1])
model.warm_up()
rows = read_training_data(sys.argv[2], sys.argv[3:])[0]
print(http_ratio(model, [row.state for row in rows], seconds=5))
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", help="short texts with one label each")
parser.add_argument(
    "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
)
parser.add_argument("--label", default="category")
parser.add_argument("--small", action="store_true")
args = parser.parse_args()

small, training = ["--small", "--repeats", "1"] * args.small, HERE / "training.py"
deadline, missed = time.monotonic() + SECONDS, []
with tempfile.TemporaryDirectory() as scratch:
    base, out = f"{scratch}/base", f"{scratch}/model"
    train = ["-m", "rlcd", "train", args.data, "--label", args.label, "--base", base, "--out", out]
    long = ["--long", *([*small, "--rows", "1"] if args.small else ["--compile", "--repeats", "3"])]
    parts = {
        "A short step on Qwen3-4B": [training, "qwen3-4b", *small],
        "A short step on Qwen3-0.6B": [training, "qwen3-0.6b", *small],
        "A long step on Qwen3-4B": [training, "qwen3-4b", *long],
        "Answering": [
            HERE / "answering.py",
            "--tokenizer",
            args.tokenizer,
            *["--tiny"] * args.small,
        ],
        "Saving a base of Qwen3-4B's shape": ["-c", SAVE, base, args.tokenizer, *small],
        "A whole run on it": [*train, *["max_steps=3", "baseline_rows=0"] * args.small],
        "HTTP beside decide_many": ["-c", HTTP, out, args.data, args.label],
        "A short step on Qwen3.5-4B": [training, "qwen3.5-4b", *small],
        "A long step on Qwen3.5-4B": [training, "qwen3.5-4b", *long],
    }
    for name, words in parts.items():
        print(f"\n## {name}", flush=True)
        began = time.monotonic()
        try:
            subprocess.run(
                [sys.executable, *words], check=True, timeout=min(PART_SECONDS, deadline - began)
            )
            print(f"That took {time.monotonic() - began:.0f} s.", flush=True)
        except subprocess.SubprocessError as error:
            missed.append(f"{name} ({type(error).__name__})")
sys.exit(f"Not measured: {', '.join(missed)}." if missed else 0)
