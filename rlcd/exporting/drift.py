"""How far an export's answers lie from those of the model that it was made from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlcd.evaluation.predicting import answer
from rlcd.sampler.model import Model
from rlcd.schema.answers import Answer, read_answer
from rlcd.schema.content import Content
from rlcd.schema.examples import Example
from rlcd.schema.questions import Choice, Noul, Questions, Score

MOST_PROBE_DRIFT = 0.1  # Rounding to 16 bits moves a probability by a few hundredths.

_STATES: list[Content] = [
    "I was charged twice this month. Please send the money back by Friday.",
    "Thanks, the new version works perfectly.",
    {"file": "parser.py", "change": "Catch the missing-file error", "tests": ["test_missing"]},
    ["The soup was cold.", "The waiter was kind."],
]
_OPEN = {
    "probe noul": Noul("Does it describe a problem?"),
    "probe choice": Choice("What is it about?", dict.fromkeys(["money", "software", "food"])),
    "probe score": Score("How pleased is the writer?", ["Not", "Fairly", "Very"]),
}


class Drift(NamedTuple):
    """Of how many answers the likeliest option changed, and the most that a probability moved."""

    answers: int
    changed: int
    largest: float

    def __str__(self) -> str:
        return (
            f"{self.changed:,} of {self.answers:,} answers changed "
            f"({self.changed / self.answers:.2%}), "
            f"and no probability moved by more than {self.largest:.4f}"
        )


def probe_rows(own: Questions) -> list[Example]:
    """Give the built-in states, with a model's own questions and an open one of each type."""
    questions = {**own, **_OPEN}
    return [Example(state, questions, {}, "a built-in probe") for state in _STATES]


def probabilities(model: Model, rows: Sequence[Example], title: str) -> list[np.ndarray]:
    """Give a model's vectors."""
    return vectors(rows, answer(model, model.requests(rows), title))


def vectors(rows: Sequence[Example], answers: Sequence[Mapping[str, Answer]]) -> list[np.ndarray]:
    """Give one vector for each question of each row."""
    return [
        np.array(read_answer(row.questions[name], said))
        for row, given in zip(rows, answers, strict=True)
        for name, said in given.items()
    ]


def drift(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> Drift:
    """Compare two models' vectors."""
    pairs = list(zip(before, after, strict=True))
    changed = sum(int(old.argmax() != new.argmax()) for old, new in pairs)
    return Drift(len(pairs), changed, max(float(abs(old - new).max()) for old, new in pairs))
