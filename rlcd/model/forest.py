"""The forest: states as trunks and questions as branches, packed in one row of tokens.

A branch sees its trunk and itself, and its positions continue from the trunk's end. There is no
torch here, so every back end shares it.

In a bidirectional tree, each token sees all of its own trunk or branch, and not only what precedes
it. A trunk still sees no branch. The renderer says so in the trunk itself, by ending it with a
mark: the number `-n`, which means that the `n` tokens before it open each branch. So the mode goes
wherever a trunk goes, and `Pack` applies it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from typing import NamedTuple

import numpy as np

Tokens = Sequence[int]


@dataclass(frozen=True, slots=True)
class Tree:
    """A state's tokens and its questions' tokens. `past` tokens of the state are already done."""

    trunk: Tokens
    branches: Sequence[Tokens]
    past: int = 0
    bidirectional: bool = False

    @property
    def seam(self) -> int:
        """How many of a marked trunk's last tokens open each branch. Without a mark, 0."""
        return max(0, -self.trunk[-1]) if len(self.trunk) else 0

    @property
    def size(self) -> int:
        """The number of tokens to compute."""
        tree = self.unmarked()
        return len(tree.trunk) + sum(map(len, tree.branches))

    def unmarked(self) -> "Tree":
        """Give the tree as it is computed: if its trunk has a mark, as a bidirectional one."""
        if not self.seam:
            return self
        fork = -1 - self.seam
        branches = [(*self.trunk[fork:-1], *branch) for branch in self.branches]
        return Tree(self.trunk[:fork], branches, self.past, bidirectional=True)

    def paths(self) -> Iterator[tuple[list[int], np.ndarray | None]]:
        """Give each branch as one plain sequence, and what sees what in it unless it is causal."""
        tree = self.unmarked()
        for branch in tree.branches:
            path, mask = [*tree.trunk, *branch], None
            if tree.bidirectional:
                mask = np.ones((len(path), len(path)), bool)
                mask[: len(tree.trunk), len(tree.trunk) :] = False
            yield path, mask

    def with_shared_start(self) -> "Tree":
        """Give the same paths, with the tokens that all branches start with moved to the trunk."""
        if len(self.branches) < 2 or self.bidirectional or self.seam:
            return self
        columns = zip(*(branch[:-1] for branch in self.branches), strict=False)
        shared = [column[0] for column in takewhile(lambda each: len(set(each)) == 1, columns)]
        branches = [branch[len(shared) :] for branch in self.branches]
        return Tree((*self.trunk, *shared), branches, self.past)


class Span(NamedTuple):
    """Where a tree lies: its trunk is `start:fork` of the pack and its branches are `fork:end`.

    Keys and values lie in slots, where a tree's past comes right before its trunk. Its first slot
    is `root`, and token `i` has slot `i + shift`.
    """

    start: int
    fork: int
    end: int
    root: int
    shift: int


class Segment(NamedTuple):
    """A trunk or a branch: a run of the pack, and the tree that it belongs to."""

    start: int
    length: int
    tree: int


class Sight(NamedTuple):
    """Per token: it sees slot `j` if `root <= j <= last`, and `j < fork` or `j >= start`."""

    root: np.ndarray
    fork: np.ndarray
    start: np.ndarray
    last: np.ndarray


class Pack:
    """Trees laid end to end, with no padding. It is `bidirectional` if any of them is."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = [tree.unmarked() for tree in trees]
        self.bidirectional = any(tree.bidirectional for tree in self.trees)
        self.spans: list[Span] = []
        self.trunks: list[Segment] = []
        self.branches: list[Segment] = []
        self.size = shift = 0
        for index, tree in enumerate(self.trees):
            if tree.bidirectional and tree.past and len(tree.trunk):
                raise ValueError("a bidirectional trunk cannot be computed in slices")
            start = self.size
            self.trunks.append(Segment(start, len(tree.trunk), index))
            self.size = fork = start + len(tree.trunk)
            for branch in tree.branches:
                self.branches.append(Segment(self.size, len(branch), index))
                self.size += len(branch)
            self.spans.append(Span(start, fork, self.size, start + shift, shift + tree.past))
            shift += tree.past
        self.slots = self.size + shift

    @cached_property
    def tokens(self) -> np.ndarray:
        """The token ids."""
        runs = (run for tree in self.trees for run in (tree.trunk, *tree.branches))
        return np.fromiter(chain.from_iterable(runs), np.int64, self.size)

    @cached_property
    def reads(self) -> np.ndarray:
        """The last token of each branch, where its answer is read."""
        return np.array([each.start + each.length - 1 for each in self.branches], np.int64)

    @cached_property
    def own_slots(self) -> np.ndarray:
        """The slot of each token's key and value."""
        return np.arange(self.size) + self._token_spans[4]

    @cached_property
    def sight(self) -> Sight:
        """What each token attends to."""
        _, fork, _, root, shift = self._token_spans
        start, last = np.arange(self.size), np.arange(self.size)
        for branch in self.branches:
            start[branch.start : branch.start + branch.length] = branch.start
        for first, length, tree in self.trunks + self.branches if self.bidirectional else ():
            if self.trees[tree].bidirectional:
                last[first : first + length] = first + length - 1
        return Sight(root, np.minimum(fork, last + 1) + shift, start + shift, last + shift)

    @cached_property
    def positions(self) -> np.ndarray:
        """Each token's position, which is the number of tokens before it on its path."""
        root, fork, start, _ = self.sight
        return np.minimum(fork, start) - root + self.own_slots - start

    @cached_property
    def _token_spans(self) -> np.ndarray:
        """Each token's `Span`, as [5, tokens]."""
        spans = np.array(self.spans, np.int64)
        return np.repeat(spans, spans[:, 2] - spans[:, 0], axis=0).T

    def history(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Index the `width` tokens before each token, and the last `width` of each trunk.

        A short convolution needs both, oldest first: shapes [tokens, width] and [trees, width].
        Entries from 0 point into the pack. Entry `-1 - (tree * width + i)` stands for row `i` of
        what that tree's past ended with.
        """
        before = np.empty((self.size, width), np.int64)
        tails = -1 - np.arange(len(self.trees) * width).reshape(-1, width)
        for number, (start, length, tree) in enumerate(self.trunks + self.branches):
            path = np.concatenate([tails[tree], np.arange(start, start + length)])
            for step in range(width):
                before[start : start + length, step] = path[step : step + length]
            if number < len(self.trunks):
                tails[tree] = path[length:]
        return before, tails
