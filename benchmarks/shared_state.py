"""Time a training step on one row as a tree, and as one sequence per question.

python benchmarks/shared_state.py contract_nli/train.jsonl.gz
"""

import argparse
from dataclasses import replace

import numpy as np

from rlcd.model.device import DTYPES, keep_freed_memory
from rlcd.model.weights import load_weights
from rlcd.quality.speed import take_turns
from rlcd.training.planning import plan_course
from rlcd.training.recipe import make_recipe
from rlcd.training.rehearsal import random_policy, stepper

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--base")
args = parser.parse_args()

keep_freed_memory()
settings = {"base": args.base, "readout": "open", "overwrite": True}
course = plan_course(make_recipe(args.data, settings))
lessons = sorted(course.lessons, key=lambda lesson: lesson.size)
lesson, random = lessons[len(lessons) // 2], np.random.default_rng(0)
tree = course.schedule.item(lesson, random)
apart = [[course.schedule.item(replace(lesson, labels=(one,)), random)] for one in lesson.labels]

dtype = DTYPES[course.settings.precision]
step = stepper(random_policy(load_weights(course.start, dtype, course.device)[0], dtype))
step([[tree]])  # The first step also pays for its memory.
seconds = take_turns({"tree": lambda: step([[tree]]), "apart": lambda: step(apart)}, 1)
print(
    f"The median row has {len(lesson.trunk):,} tokens of state and {len(apart)} questions. "
    f"As a tree: {seconds['tree'][0]:.1f} s. One sequence each: {seconds['apart'][0]:.1f} s, "
    f"or {seconds['apart'][0] / seconds['tree'][0]:.1f} times as long."
)
