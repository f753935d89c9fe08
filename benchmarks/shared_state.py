"""Time a training step on one row as a tree, and as one sequence per question.

python benchmarks/shared_state.py contract_nli/train.jsonl.gz
"""

import argparse
from dataclasses import replace

import numpy as np

from rlcd.backbones.causal.weights import load_weights
from rlcd.backbones.device import DTYPES, keep_freed_memory
from rlcd.backbones.protocol import Adaptation
from rlcd.bench.device_check import random_policy, stepper
from rlcd.bench.timing import take_turns
from rlcd.training.planning import make_plan
from rlcd.training.recipe import make_recipe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--base")
args = parser.parse_args()

keep_freed_memory()
settings = {"base": args.base, "readout": "open", "overwrite": True}
plan = make_plan(make_recipe(args.data, settings))
examples = sorted(plan.examples, key=lambda example: example.size)
example, random = examples[len(examples) // 2], np.random.default_rng(0)
tree = plan.batches.item(example, random)
apart = [[plan.batches.item(replace(example, labels=(one,)), random)] for one in example.labels]

dtype = DTYPES[plan.settings.precision]
step = stepper(
    random_policy(
        load_weights(plan.start, dtype, plan.device)[0], plan.settings.precision, Adaptation()
    )
)
step([[tree]])  # The first step also pays for its memory.
seconds = take_turns({"tree": lambda: step([[tree]]), "apart": lambda: step(apart)}, 1)
print(
    f"The median row has {len(example.trunk):,} tokens of state and {len(apart)} questions. "
    f"As a tree: {seconds['tree'][0]:.1f} s. One sequence each: {seconds['apart'][0]:.1f} s, "
    f"or {seconds['apart'][0] / seconds['tree'][0]:.1f} times as long."
)
