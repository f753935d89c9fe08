"""Answers in the shape of the System One protocol, to and from probabilities."""

from collections.abc import Mapping, Sequence
from operator import indexOf
from typing import Any, Literal, TypedDict

from rlcd.schema.content import Content
from rlcd.schema.questions import Question

Answer = dict[str, Any]
"""An answer inside the package, where it may be any server's, with any further fields."""

Reason = Literal[
    "new_question",
    "some_options",
    "other_fields",
    "too_long",
    "unfamiliar",
    "not_measured",
    "no_threshold",
    "below_threshold",
]


class TypedAnswer(TypedDict, total=False):
    """A model's answer, as callers see it. It has the fields of its `type`.

    One class serves all three types, so that `answers["team"]["choice"]` needs no narrowing.
    """

    type: Literal["noul", "choice", "score"]
    noul: float
    choice: str
    score: float
    legend: dict[str, Content]
    probabilities: dict[str, float]
    confidence: float
    x_readout: Literal["open", "learned"]
    x_calibrated: bool
    x_act: bool
    x_reason: Reason


def make_answer(question: Question, probabilities: Sequence[float]) -> Answer:
    """Derive every field of an answer from final probabilities. Ties go to the first option."""
    if question.type == "noul":
        return {"type": "noul", "noul": probabilities[1]}
    count, most = len(probabilities), max(probabilities)
    top = indexOf(probabilities, most)
    answer: Answer = {"type": question.type}
    if question.type == "choice":
        answer["choice"] = question.options[top]
        confidence = (count * most - 1) / (count - 1) if count > 1 else 1.0
    else:
        answer["score"] = min(sum(level * p for level, p in enumerate(probabilities)), count - 1.0)
        answer["legend"] = dict(zip(question.options, question.criteria, strict=True))
        spread = sum(p * abs(level - top) for level, p in enumerate(probabilities))
        confidence = 1 - spread / (count**2 // 4 / count) if count > 1 else 1.0
    answer["confidence"] = min(1.0, max(0.0, confidence))
    answer["probabilities"] = dict(zip(question.options, probabilities, strict=True))
    return answer


def read_answer(question: Question, answer: Mapping[str, Any]) -> list[float]:
    """Give an answer's probabilities in option order, scaled to undo any rounding of their sum."""
    if question.type == "noul":
        return [1 - answer["noul"], answer["noul"]]
    values = [answer["probabilities"][option] for option in question.options]
    total = sum(values)
    return [value / total for value in values]
