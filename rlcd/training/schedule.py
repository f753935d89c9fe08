"""The whole run as numbered steps.

A step depends on the seed and its number alone. So a resumed run, and any number of processes,
see the same batches.
"""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rlcd.model.forest import Tokens, Tree
from rlcd.model.prompt import Branch, Renderer
from rlcd.schema.examples import Feedback, Label
from rlcd.training.anchors import Anchor
from rlcd.training.lessons import Lesson, Topic
from rlcd.training.showing import as_shown, draw_pages, draw_subset


class Target(NamedTuple):
    """What one branch should say. An `anchor` holds the starting model's belief, not a label.

    `ends` are the branch's tokens that end its options' lines, where hints may be given.
    """

    branch: int
    rows: Sequence[int]
    label: Label
    ordinal: bool = False
    feedback: Feedback | None = None
    anchor: bool = False
    ends: Sequence[int] = ()


@dataclass
class Item:
    """One tree of a step, and its targets. `seed` drives any sampling of its actions."""

    trunk: Tokens
    seed: int = 0
    branches: dict[Tokens, int] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)

    @property
    def tree(self) -> Tree:
        """Its tokens."""
        return Tree(self.trunk, list(self.branches))

    def branch(self, tokens: Tokens) -> int:
        """Give a branch's number, adding it if it is new."""
        return self.branches.setdefault(tuple(tokens), len(self.branches))


class Schedule:
    """Shuffles the lessons for each epoch, and cuts them into steps of about `batch_tokens`."""

    def __init__(
        self,
        lessons: Sequence[Lesson],
        renderer: Renderer,
        *,
        epochs: int,
        batch_tokens: int,
        open_share: float,
        hints: bool,
        seed: int,
    ) -> None:
        self.lessons, self.renderer = lessons, renderer
        self.open_share, self.hints, self.seed = open_share, hints, seed
        self.anchors: Mapping[int, Sequence[Anchor]] = {}
        sizes = np.array([lesson.size for lesson in lessons])
        count = min(len(lessons), math.ceil(sizes.sum() / batch_tokens))
        self._steps: list[np.ndarray] = []
        for epoch in range(epochs):
            order = np.random.default_rng([seed, 2, epoch]).permutation(len(lessons))
            middles = sizes[order].cumsum() - sizes[order] / 2
            cuts = np.searchsorted(middles, np.arange(1, count) * sizes.sum() / count)
            self._steps += [step for step in np.split(order, cuts) if len(step)]

    def __len__(self) -> int:
        return len(self._steps)

    def step(self, number: int) -> list[Item]:
        """Make a step's trees and targets."""
        random = np.random.default_rng([self.seed, 3, number])
        rows = self._steps[number].tolist()
        lessons = [self.lessons[row] for row in rows]
        items = [self.item(lesson, random) for lesson in lessons]
        by_trunk = {id(item.trunk): item for item in items}
        for row in rows:
            for trunk, tokens, head_rows, belief in self.anchors.get(row, ()):
                item = by_trunk.setdefault(id(trunk), Item(trunk))
                item.targets.append(Target(item.branch(tokens), head_rows, belief, anchor=True))
        # Some learned labels also go through the open read-out, to keep that working.
        budget = self.open_share * sum(lesson.size for lesson in lessons)
        spare = [
            (item, topic, label)
            for item, lesson in zip(items, lessons, strict=True)
            for topic, label, _ in lesson.labels
            if topic.rows
            and any(label)
            and len(item.trunk) + topic.open_tokens <= self.renderer.limit
        ]
        for index in random.permutation(len(spare)):
            item, topic, label = spare[index]
            affordable, size = topic.open_tokens <= budget, self.renderer.frame.page_options
            order = draw_subset(topic.question, label, size, affordable, random)
            branch = self.renderer.arrange(topic.question, order)
            if random.random() * len(branch.tokens) >= budget:  # On average, this spends it all.
                break
            budget -= len(branch.tokens)
            self._add_open(item, topic, label, None, branch)
        return list(by_trunk.values())

    def item(self, lesson: Lesson, random: np.random.Generator) -> Item:
        """Give a lesson's labels, each through its own read-out."""
        item = Item(lesson.trunk, int(random.integers(2**63)))
        for topic, label, feedback in lesson.labels:
            if topic.rows:
                branch = item.branch(self.renderer.frame.learned)
                ordinal = topic.question.type == "score"
                item.targets.append(Target(branch, topic.rows, label, ordinal, feedback))
            else:
                size = self.renderer.frame.page_options
                for order in draw_pages(topic.question, label, feedback, size, random):
                    shown = self.renderer.arrange(topic.question, order)
                    self._add_open(item, topic, label, feedback, shown)
        return item

    def _add_open(
        self, item: Item, topic: Topic, label: Label, feedback: Feedback | None, shown: Branch
    ) -> None:
        shares, feedback = as_shown(shown.order, label, feedback)
        hinted = self.hints and topic.question.type != "noul" and not feedback
        ends = self.renderer.option_ends(topic.question, shown.order) if hinted else ()
        branch, ordinal = item.branch(shown.tokens), topic.question.type == "score"
        item.targets.append(Target(branch, shown.codes, shares, ordinal, feedback, ends=ends))


def share_out(items: Sequence[Item], ranks: int, pack_tokens: int) -> list[list[list[Item]]]:
    """Give each rank equally many packs, with even loads of about `pack_tokens` at most.

    A pack may be empty when there are fewer trees than packs.
    """
    sizes = [item.tree.size for item in items]
    count = min(math.ceil(sum(sizes) / (ranks * pack_tokens)), math.ceil(len(items) / ranks))
    packs: list[list[Item]] = [[] for _ in range(ranks * count)]
    loads = [(0, index) for index in range(len(packs))]
    for size, item in sorted(zip(sizes, items, strict=True), key=lambda pair: -pair[0]):
        load, index = loads[0]
        packs[index].append(item)
        heapq.heapreplace(loads, (load + size, index))
    return [packs[rank::ranks] for rank in range(ranks)]
