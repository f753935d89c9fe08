"""What the starting model believed, so that a KL penalty can keep the new one near it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlcd.model.forest import Tokens, Tree
from rlcd.model.heads import Calibration
from rlcd.progress import bar
from rlcd.sampler.model import Model, Request
from rlcd.schema.questions import Choice, Noul, Question, Score
from rlcd.training.lessons import Lesson

_MOST_ROWS = 20_000
_GENERAL: list[Question] = [
    Noul("Does the text ask a question?"),
    Noul("Is money mentioned?"),
    Noul("Does it describe a problem?"),
    Noul("Is a date or a time given?"),
    Noul("Is the writer thankful?"),
    Noul("Does it name a place?"),
    Noul("Is it written in English?"),
    Noul("Is it about food?"),
    Choice("What is the tone?", dict.fromkeys(["positive", "negative", "neutral"])),
    Choice("What is it about?", dict.fromkeys(["work", "travel", "health", "finance", "science"])),
    Choice("What kind of text is it?", dict.fromkeys(["request", "opinion", "report", "code"])),
    Choice("When is it set?", dict.fromkeys(["past", "present", "future"])),
    Score("How formal is it?", ["Casual", "Ordinary", "Formal"]),
    Score("How urgent is it?", ["Not at all", "A little", "Very"]),
]


class Anchor(NamedTuple):
    """A branch, rows of the heads, and the starting model's uncalibrated probabilities for them."""

    branch: Tokens
    rows: list[int]
    probabilities: tuple[float, ...]


def find_anchors(
    start: Model, lessons: Sequence[Lesson], kept: Sequence[Question], share: float, seed: int
) -> dict[int, list[Anchor]]:
    """Ask the starting model about some training states, and give its answers by lesson number.

    General questions take about `share` of the tokens. Its own questions that the new data does not
    teach, `kept`, are asked too: learned ones on every row, since they share one branch.
    """
    random = np.random.default_rng([seed, 1])
    plan = start.plan({str(n): question for n, question in enumerate([*_GENERAL, *kept])})
    readings = list(plan.readings.items())
    free = [(name, each) for name, each in readings if each.readout == "learned"]
    paid = [(name, each) for name, each in readings if each.readout == "open"]
    budget = share * sum(lesson.size for lesson in lessons)
    numbers, requests = [], []
    for number in random.permutation(len(lessons))[:_MOST_ROWS].tolist():
        trunk, asked = lessons[number].trunk, list(free)
        name, reading = paid[random.integers(len(paid))]
        cost = len(plan.branches[reading.branch])
        if budget >= cost and len(trunk) + cost <= start.renderer.limit:
            budget -= cost
            asked.append((name, reading))
        if asked:
            used = sorted({each.branch for _, each in asked})
            local = {name: each._replace(branch=used.index(each.branch)) for name, each in asked}
            numbers.append(number)
            requests.append(Request(Tree(trunk, [plan.branches[b] for b in used]), local))
    anchors = defaultdict(list)
    passes = bar("Anchoring", len(requests), iterable=start.run(requests))
    for number, (request, hidden) in zip(numbers, passes, strict=True):
        for name, logits in start.logits(request, hidden).items():
            reading, believed = request.readings[name], tuple(Calibration().apply(logits))
            anchors[number].append(
                Anchor(request.tree.branches[reading.branch], reading.rows, believed)
            )
    return dict(anchors)
