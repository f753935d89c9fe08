"""Hints that teach a small base to answer an open question by an option's code.

That takes two steps: finding the option that fits, and going from it to its letter. The main loss
rewards neither until the other works, and so stays at chance for long. The hints reward each alone.
Partway up the layers, the end of an option's line is to hold whether that option is right, and
what its code is. Later layers then need only copy the code from the right line.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, rms_norm

from rlcd.schema.questions import MAX_OPTIONS
from rlcd.training.rewards import exact_loss

DEPTH = 0.6
"""The share of the layers that learn which lie below the hints."""

_GAIN = 2.0
_LETTERS = 26


def auxiliary_loss(states: Tensor, ends: Tensor, labels: Tensor, codes: Tensor) -> Tensor:
    """Give each question's loss, from the pack's `states` [tokens, hidden] at that depth.

    `ends` [questions, options] holds the token that ends each option's line, or else -1. The hints
    are read along the rows of `codes`, so they have no weights of their own.
    """
    absent, unordered = ends < 0, torch.tensor(False)
    lines = _GAIN * rms_norm(states[ends].float(), states.shape[1:])
    no, yes = codes[MAX_OPTIONS:]
    right = (lines @ normalize(yes - no, dim=0)).masked_fill(absent, -torch.inf)
    letters = normalize(codes[: ends.shape[1]] - codes[:_LETTERS].mean(0))
    named = (lines @ letters.T).masked_fill(absent[:, None], -torch.inf).log_softmax(-1)
    own = named.diagonal(0, 1, 2).masked_fill(absent, 0)
    return exact_loss(right, labels, unordered, "log") - own.sum(1) / (~absent).sum(1)
