"""The heads: one table of rows `W` and biases `b` that gives every option's logit `W·h + b`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlcd.errors import ModelError
from rlcd.schema.content import as_text, fold
from rlcd.schema.questions import MAX_OPTIONS, Question

Readout = Literal["open", "learned"]
CODE_ROWS = MAX_OPTIONS + 2
"""The table starts with the language-model head's rows for the answer codes."""


@dataclass(frozen=True)
class Heads:
    """`weight` [rows, hidden] and `bias` [rows], in fp32: answer codes, then learned options."""

    weight: np.ndarray
    bias: np.ndarray

    def logits(self, hidden: np.ndarray, rows: Sequence[int]) -> np.ndarray:
        """Give the raw logits of `rows` for one hidden state."""
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else np.asarray(rows)
        # Unlike a matrix product, vecdot wakes no BLAS threads, which would spin against torch's.
        logits = np.vecdot(self.weight[index], hidden).astype(float) + self.bias[index]
        if not np.isfinite(logits).all():
            raise ModelError("The model overflowed on this input. Use precision bf16 or fp32.")
        return logits


def softmax(logits: np.ndarray, temperature: ArrayLike, offsets: ArrayLike) -> np.ndarray:
    """Give `softmax(logits / temperature + offsets)` over the last axis."""
    scaled = np.divide(logits, temperature)
    scaled += offsets
    weights = np.exp(scaled - scaled.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Calibration:
    """Probabilities are `softmax(logits / temperature + offsets)`."""

    temperature: float = 1.0
    offsets: list[float] | None = None

    def apply(self, logits: np.ndarray) -> np.ndarray:
        """Give probabilities from raw logits [..., options]."""
        return softmax(logits, self.temperature, self.offsets or 0.0)

    def at(self, positions: Sequence[int]) -> "Calibration":
        """Give the calibration of just the options at `positions`."""
        offsets = self.offsets
        return Calibration(self.temperature, [offsets[n] for n in positions]) if offsets else self


@dataclass(frozen=True)
class KnownQuestion:
    """A question that a model was trained or calibrated on.

    `row` is where its learned options start in the table, if it has any. `prior` is the mean of its
    labels. `measured` says that held-out rows bore its calibration out.
    `thresholds` holds the least probability to act on: one for each option, or one for them all.
    `max_error` and `costs` are its own targets, by an option's number or by "*" for the others.
    An answer that is spread more widely than `max_entropy` marks its state as out of scope.
    """

    question: Question
    readout: Readout
    row: int | None = None
    prior: list[float] | None = None
    calibration: Calibration = field(default_factory=Calibration)
    measured: bool = False
    thresholds: list[float | None] | None = None
    max_error: dict[str, float] = field(default_factory=dict, repr=False)
    costs: dict[str, float] = field(default_factory=dict, repr=False)
    max_entropy: float | None = field(default=None, repr=False)

    def threshold(self, option: int) -> float | None:
        """Give the least probability from which to act on an answer, if one was proved."""
        return self.thresholds[option % len(self.thresholds)] if self.thresholds else None


class Match(NamedTuple):
    """A known question, its id, and where each option of the question asked lies in it."""

    name: str
    known: KnownQuestion
    positions: list[int]

    @property
    def whole(self) -> bool:
        """Whether all of the known question's options were asked for."""
        return len(self.positions) == len(self.known.question.options)

    def rows(self) -> list[int]:
        """Give the learned rows of the options asked for."""
        if self.known.row is None:
            raise ValueError(f"{self.name} has no learned head")
        return [self.known.row + position for position in self.positions]


class Catalogue:
    """Recognises known questions by their content, never by id."""

    def __init__(self, known: Mapping[str, KnownQuestion]) -> None:
        self._by_stem: dict[tuple[str, str], list[tuple[str, KnownQuestion]]] = {}
        for name, each in known.items():
            self._by_stem.setdefault(each.question.stem, []).append((name, each))

    def find(self, question: Question) -> Match | None:
        """Give the closest known question that has all of this one's options."""
        matches = list(self._matches(question))
        if len(matches) < 2:
            return matches[0] if matches else None

        def distance(match: Match) -> tuple[int, bool, bool]:
            other = match.known.question
            wordings = {fold(as_text(each.instructions)) for each in (question, other)}
            return (
                len(other.options),
                len(wordings) > 1,
                question.descriptions != other.descriptions,
            )

        return min(matches, key=distance)

    def _matches(self, question: Question) -> Iterator[Match]:
        for name, known in self._by_stem.get(question.stem, ()):
            if (positions := question.positions_in(known.question)) is not None:
                yield Match(name, known, positions)
