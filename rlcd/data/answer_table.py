"""Answers in the user's own terms: the decided label as they wrote it, and whether to act on it."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from rlcd.data.columns import Columns
from rlcd.schema.answers import Answer, read_answer
from rlcd.schema.questions import Question, Questions

_ANSWER_COLUMN = re.compile(
    r"answers\..+\.(label|noul|choice|score|level|probability|probabilities\..*|x_\w+)", re.DOTALL
)
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")

Cells = dict[str, Any]


def without_answers(row: dict[str, Any]) -> dict[str, Any]:
    """Drop the columns of an earlier run, which would otherwise pass for this one's."""
    return {name: cell for name, cell in row.items() if not _ANSWER_COLUMN.fullmatch(name)}


def as_cells(
    questions: Questions, answers: Mapping[str, Answer], columns: Columns, probabilities: bool
) -> Cells:
    """Give one row's answers as a table's cells. A column of tags is one answer."""
    tagged = _tagged(questions, columns)
    merged = {name for tags in tagged.values() for name in tags}
    groups = {
        name: _decision(name, question, answers[name], columns, probabilities)
        for name, question in questions.items()
        if name not in merged
    }
    groups |= {column: _tags(tags, answers, probabilities) for column, tags in tagged.items()}
    return _named(groups)


def as_fields(questions: Questions, answers: Mapping[str, Answer], columns: Columns) -> Cells:
    """Give one row's answers for JSON: in the protocol's form, with the decided labels added."""
    labelled = {}
    for name, question in questions.items():
        if answers[name]["type"] == "refusal":
            labelled[name] = {**answers[name], "x_reason": "refused"}
            continue
        shares, top = _decided(question, answers[name])
        label = written_labels(name, question, columns)[top]
        labelled[name] = {**answers[name], "x_label": label, "x_probability": shares[top]}
    tags = {name: _tags(each, answers, False) for name, each in _tagged(questions, columns).items()}
    return {"answers": labelled} | _named(tags)


def _named(groups: Mapping[str, Cells]) -> Cells:
    named: Cells = {}
    for name, cells in groups.items():
        named.update(zip(_column_names(name, *cells), cells.values(), strict=True))
    return named


@lru_cache(4096)
def _column_names(name: str, *parts: str) -> list[str]:
    return [f"answers.{name}.{part}" for part in parts]


def _decision(
    name: str, question: Question, answer: Answer, columns: Columns, probabilities: bool
) -> Cells:
    if answer["type"] == "refusal":  # Only another server gives one.
        return {"label": None, "x_reason": "refused"}
    (shares, top), labels = _decided(question, answer), written_labels(name, question, columns)
    cells = {"label": labels[top], "probability": shares[top]} | _claims([answer])
    if probabilities:
        cells |= {f"probabilities.{label}": p for label, p in zip(labels, shares, strict=True)}
    return cells | _by_type(question, shares, top)


def _decided(question: Question, answer: Answer) -> tuple[list[float], int]:
    """Give the probabilities and the option decided on. A server's choice settles a rounded tie."""
    shares = read_answer(question, answer)
    if question.type == "choice" and answer.get("choice") in question.options:
        return shares, question.options.index(answer["choice"])
    return shares, shares.index(max(shares))


def written_labels(name: str, question: Question, columns: Columns) -> Sequence[Any]:
    """Give each option as the training data wrote it. Integers and booleans get their type back."""
    texts: Sequence[str] = question.names
    if question.type == "noul":
        usual = texts if name in columns.labels else ("False", "True")
        texts = columns.yes_no.get(name, usual)
    return _typed(*texts)


@lru_cache(4096)
def _typed(*texts: str) -> Sequence[Any]:
    if texts == ("False", "True"):
        return False, True
    return tuple(map(int, texts)) if all(map(_INTEGER.fullmatch, texts)) else texts


def _claims(answers: Sequence[Answer]) -> Cells:
    """Say whether to act on all of some answers, and why not. Other servers claim nothing."""
    act, reason, says_act, calibrated, says_calibrated = True, None, False, True, True
    for each in answers:
        says_act |= "x_act" in each or "x_reason" in each
        if act and each.get("x_act") is not True:
            act, reason = False, each.get("x_reason")
        says_calibrated &= "x_calibrated" in each
        calibrated &= each.get("x_calibrated") is True
    cells = {"x_act": act, "x_reason": reason} if says_act else {}
    return cells | {"x_calibrated": calibrated} if says_calibrated else cells


def _by_type(question: Question, shares: list[float], top: int) -> Cells:
    """Give the protocol's own field. A mean keeps the levels' scale where they are numbers."""
    if question.type == "noul":
        return {"noul": shares[1]}
    if question.type == "choice":
        return {"choice": question.options[top]}
    levels = question.descriptions
    scale = levels if all(map(_NUMBER.fullmatch, levels)) else question.options
    mean = sum(float(level) * share for level, share in zip(scale, shares, strict=True))
    return {"score": mean, "level": levels[top]}


def _tagged(questions: Questions, columns: Columns) -> dict[str, dict[str, str]]:
    """Give the columns of tags whose every noul was asked."""
    nouls = {name for name, question in questions.items() if question.type == "noul"}
    return {column: tags for column, tags in columns.tags.items() if tags.keys() <= nouls}


def _tags(tags: Mapping[str, str], answers: Mapping[str, Answer], probabilities: bool) -> Cells:
    """Join the tags that apply. The probability that all are right takes them as independent."""
    shares = {tag: answers[name]["noul"] for name, tag in tags.items()}
    cells = {
        "label": "; ".join(tag for tag, p in shares.items() if p > 0.5),
        "probability": math.prod(max(p, 1 - p) for p in shares.values()),
    } | _claims([answers[name] for name in tags])
    return cells | {f"probabilities.{tag}": p for tag, p in shares.items() if probabilities}
