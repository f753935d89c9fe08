"""Time a request to a published model's random twin, in rlcd and in transformers' pipeline.

python benchmarks/published.py --shape qwen3.5-0.8b --layers 4

Both load the same folder, and take turns. `rlcd bench FOLDER` times a real checkpoint likewise.
"""

import argparse
import json
import statistics
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import torch
from transformers import AutoConfig

import rlcd
from rlcd.backbones.causal.shapes import SHAPES, random_model
from rlcd.backbones.files import load_tokenizer
from rlcd.bench.peers import published_pipeline
from rlcd.bench.random_checkpoint import write_random_checkpoint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--shape", choices=SHAPES, default="qwen3.5-0.8b")
parser.add_argument("--layers", type=int, default=4, help="how many of its layers to keep")
parser.add_argument("--request", default="mail")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
args = parser.parse_args()

body = json.loads((files("rlcd.bench") / f"requests/{args.request}.json").read_bytes())
tokenizer = load_tokenizer(args.tokenizer)
smaller = {"num_hidden_layers": args.layers, "vocab_size": len(tokenizer)}
config = AutoConfig.for_model(**SHAPES[args.shape] | smaller)


def ours() -> dict:
    model.scheduler.cache.clear()
    model.renderer.forget()
    return model.decide(body["state"], body["questions"])


def theirs() -> dict:
    return peer(body)


def shares(answer: dict) -> dict:
    return answer.get("probabilities") or {"true": answer["noul"]}


with tempfile.TemporaryDirectory() as folder:
    backbone = random_model(config, torch.float32, torch.device("cpu")).model
    write_random_checkpoint(Path(folder), backbone, tokenizer, prompt="d3", temperature=1.3)
    model = rlcd.load(folder, device="cpu", precision="fp32")
    peer = published_pipeline(Path(folder), torch.device("cpu"), torch.float32)
    got, wanted = ours(), theirs()  # This also warms both up.
    seconds: dict = {(call, clock): [] for call in (ours, theirs) for clock in ("wall", "CPU")}
    for call in (ours, theirs) * args.repeats:
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        seconds[call, "wall"].append(time.perf_counter() - wall)
        seconds[call, "CPU"].append(time.process_time() - cpu)

gap = max(abs(p - shares(wanted[k])[option]) for k in got for option, p in shares(got[k]).items())
print(f"{len(got)} questions. The probabilities differ by at most {gap:.1e}.")
for clock in ("wall", "CPU"):
    fast, slow = (statistics.median(seconds[call, clock]) for call in (ours, theirs))
    print(f"Median {clock} time: rlcd {fast:.2f} s, pipeline {slow:.2f} s, {slow / fast:.1f}x.")
