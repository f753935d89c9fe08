"""Answering at a card's limit, on random weights in Qwen3's shapes.

python benchmarks/answering.py [--tokenizer NAME]
python benchmarks/answering.py --tiny               the same steps in miniature, for a CPU
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch

from rlcd.backbones.causal.layers import plain_hidden
from rlcd.backbones.causal.merged import quantised_tensors
from rlcd.backbones.causal.selfcheck import probe_trees
from rlcd.backbones.causal.serving.backend import quantised_backend
from rlcd.backbones.causal.shapes import SHAPES, random_model
from rlcd.backbones.device import DTYPES, choose_device, choose_precision, release_memory
from rlcd.backbones.files import load_tokenizer
from rlcd.bench import timing
from rlcd.bench.random_weights import load_random
from rlcd.sampler.model import Model
from rlcd.sampler.scheduler import Scheduler

ROOT = Path(__file__).parent.parent
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {"num_hidden_layers": 2, "hidden_size": 64, "intermediate_size": 128, "head_dim": 16}


def measure(tokenizer: str = TOKENIZER, tiny: bool = False) -> dict[str, Any]:
    """Give median milliseconds with cold caches, two ratios, and the back ends that ran."""
    from transformers import AutoConfig

    device, repeats = choose_device(), 2 if tiny else 20
    precision, figures = choose_precision(device), {}
    short = request("rlcd/bench/requests/tiny.json")["state"]

    def milliseconds(model: Model, name: str) -> float:
        body = request(f"benchmarks/requests/{name}.json")
        return timing.time_request(model, body, {}, repeats)["median_ms"]["cold"]

    for shape, name in (("qwen3-0.6b", "six"), ("qwen3-4b", "thread")):
        config = AutoConfig.for_model(**SHAPES[shape] | (TINY if tiny else {}))
        model = load_random(shape, config, load_tokenizer(tokenizer), device, precision)
        model.warm_up()
        figures[shape] = {
            "backend": model.scheduler.backend.description,
            "learned_48_over_1": timing.time_learned(model, short, repeats),
            f"{name}_ms": milliseconds(model, name),
        }
    model = in_fp8(model, config, device, precision)
    release_memory()
    model.warm_up()
    taken = milliseconds(model, "thread")
    figures["qwen3-4b in FP8"] = {
        "backend": model.scheduler.backend.description,
        "thread_ms": taken,
        "over_unquantised": taken / figures["qwen3-4b"]["thread_ms"],
    }
    return figures


@torch.no_grad()
def in_fp8(model: Model, config: Any, device: torch.device, precision: str) -> Model:
    """Give a random model as its FP8 export would load, without writing gigabytes to a disk."""
    weights, probes = random_model(config, DTYPES[precision], device), probe_trees(model.renderer)
    tensors = quantised_tensors(weights, "fp8")
    backend = quantised_backend(config, tensors, precision, probes)
    backend.check(model.name, plain_hidden(weights, probes).float().cpu().numpy(), None)
    scheduler = Scheduler(backend, model.scheduler.cache.capacity)
    return Model(model.folder, model.renderer, model.heads, scheduler)


def request(path: str) -> dict[str, Any]:
    return json.loads((ROOT / path).read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokenizer", default=TOKENIZER, help="a folder or a Hub name")
    parser.add_argument("--tiny", action="store_true", help="two narrow layers")
    print(json.dumps(measure(**vars(parser.parse_args())), indent=1))
