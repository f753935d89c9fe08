"""Time LoRA steps on random weights: python benchmarks/training.py qwen3-4b [--long] [--compile]

A short step is 32 rows of 32 tokens, and takes turns with the same step in transformers and peft.
A long one is 8 rows of 864 tokens, each with five branches of 32.
"""

import argparse
import copy
import resource
import statistics

import peft
import torch

from rlcd.backbones.causal.costs import CausalCosts
from rlcd.backbones.causal.shapes import SHAPES, random_model, shape_config
from rlcd.backbones.device import DTYPES, choose_device, choose_precision, keep_freed_memory
from rlcd.backbones.fallback import FALLBACKS
from rlcd.backbones.protocol import Adaptation
from rlcd.bench.device_check import random_items, random_policy, small_config, stepper
from rlcd.bench.timing import matrix_ceiling, take_turns

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shape", choices=SHAPES)
parser.add_argument("--long", action="store_true")
parser.add_argument("--rows", type=int)
parser.add_argument("--repeats", type=int, default=9)
parser.add_argument("--checkpointing", action="store_true")
parser.add_argument("--compile", action="store_true")
parser.add_argument("--small", action="store_true", help="use a few narrow layers")
args = parser.parse_args()


def peer_step(model, items):
    """It reads only the last token through a small head, so it differs in its layers alone."""
    settings = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    text, head = peft.get_peft_model(model.model, settings).train(), model.lm_head.weight[:3].data
    weights = [each for each in text.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, 2e-4, fused=True)
    rows = [[*item.trunk, *branch] for item in items for branch in item.branches]

    def step():
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            hidden = text(torch.tensor(rows, device=device), use_cache=False).last_hidden_state
        loss = -(hidden[:, -1].float() @ head.float().T).log_softmax(-1)[:, 0].sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


keep_freed_memory()
device = choose_device()
precision, card = choose_precision(device), device.type == "cuda"
config, dtype = (small_config if args.small else shape_config)(args.shape), DTYPES[precision]
ceiling, model = matrix_ceiling(device, dtype), random_model(config, dtype, device)
count, trunk, branches = (8, 864, [32] * 5) if args.long else (32, 29, [3])
items = random_items(args.rows or count, trunk, branches)
calls = {} if args.long else {"peer": peer_step(copy.deepcopy(model), items)}
how = Adaptation(16, 0.0, args.checkpointing, args.compile, card and not args.checkpointing)
step = stepper(random_policy(model, precision, how))
found = take_turns(calls | {"rlcd": lambda: step([items])}, args.repeats)
seconds = {name: statistics.median(times) for name, times in found.items()}

costs, tokens = CausalCosts(config), sum(item.tree.size for item in items)
flops = tokens * costs.flops_per_token(trunk / 2, "lora") / seconds["rlcd"]
line = f"{args.shape}, {precision}{', compiled' * args.compile}, {tokens:,} tokens: "
line += f"{1000 * seconds['rlcd']:,.0f} ms a step, {flops / ceiling:.0%} of the matrix ceiling"
if args.long:
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    estimate = costs.memory("lora", precision, tokens, args.checkpointing)
    peak = torch.cuda.max_memory_allocated() if card else host
    line += f", peak {peak / 1e9:.1f} GB (estimated {estimate / 1e9:.1f})"
else:
    line += f", {seconds['peer'] / seconds['rlcd']:.1f} times as fast as transformers with peft"
print(f"{line}.", *FALLBACKS)
