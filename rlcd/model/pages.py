"""A long choice as several short lists, each in its own branch, for a base that loses its way.

Every page ends in "none of these". An option's logit is taken from that line's, which puts all the
pages on one scale. In a page's order, the line has the index that follows the last option's.
"""

import math
from collections.abc import Sequence

import numpy as np

from rlcd.schema.questions import Question

NONE = "none of these"


def deal_pages(order: Sequence[int], size: int) -> list[list[int]]:
    """Deal all of a choice's options onto even pages of at most `size`. 0 sets no limit."""
    if not size or len(order) <= size:
        return [list(order)]
    count = math.ceil(len(order) / size)
    return [[*order[first::count], len(order)] for first in range(count)]


def served_pages(question: Question, size: int, as_sent: bool = False) -> list[list[int]]:
    """Give the pages that answer a question. A choice is sorted, so its order changes nothing.

    With `as_sent`, one that fits on a page keeps its order.
    """
    order = list(range(len(question.options)))
    if question.type != "choice" or (as_sent and not 0 < size < len(order)):
        return [order]
    return deal_pages(sorted(order, key=question.options.__getitem__), size)


def join_pages(orders: Sequence[Sequence[int]], logits: Sequence[np.ndarray]) -> np.ndarray:
    """Give a question's logits in the order of its options, from those of each page as shown."""
    if len(orders) == 1:
        return logits[0] if isinstance(orders[0], range) else logits[0][np.argsort(orders[0])]
    options = np.concatenate([order[:-1] for order in orders])
    return np.concatenate([each[:-1] - each[-1] for each in logits])[np.argsort(options)]
