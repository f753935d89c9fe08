"""The quick comparison of a fast path with a plain pass that every model passes as it loads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rlcd.backbones.causal.families import is_mixture
from rlcd.backbones.selfcheck import errors_of
from rlcd.model.forest import Tree
from rlcd.model.prompt import Renderer
from rlcd.schema.questions import Noul

_SMALL_TREES = 30


def probe_trees(renderer: Renderer) -> list[Tree]:
    """Give two small trees, in which any leak between states or questions would show."""
    learned = renderer.frame.learned
    asked = renderer.branches(Noul("Is it late?"))[0].tokens
    return [
        Tree(renderer.trunk("My parcel has not come."), [asked, learned]).unmarked(),
        Tree(renderer.trunk({"sum": 42}), [learned]).unmarked(),
    ]


def affords_crowd(device: Any) -> bool:
    """Say whether a load checks the crowd too. On a CPU, a large model would take minutes."""
    return device.type != "cpu"


def crowd_trees(probes: Sequence[Tree]) -> list[Tree]:
    """Give a pack as traffic brings them: a trunk of several chunks, then many small trees."""
    words = [token for tree in probes for run in (tree.trunk, *tree.branches) for token in run]
    random = np.random.default_rng(0)

    def tree(*lengths: int) -> Tree:
        trunk, *branches = (random.choice(words, length).tolist() for length in lengths)
        return Tree(trunk, branches, bidirectional=probes[0].bidirectional)

    return [tree(300, 70, 1, 5), *(tree(1 + n % 11, 1 + n % 3) for n in range(_SMALL_TREES))]


def mismatch(got: np.ndarray, expected: np.ndarray, config: Any, precision: str) -> float:
    """Give the error to hold against `TOLERANCE`, allowing for what 16 bits do to a few answers.

    The worst of a crowd is off by about twice the median, and a token that rounding sends to other
    experts by any amount.
    """
    errors = errors_of(got, expected)
    median, worst = float(np.median(errors)), float(errors.max())
    if precision == "fp32" or worst == np.inf:
        return worst
    if is_mixture(config):
        return median
    return max(median, worst / 2) if len(errors) > _SMALL_TREES else worst
