"""From raw logits to an answer, by what a model's manifest holds for its question."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from rlcd.model.forest import Tokens
from rlcd.model.heads import Calibration, KnownQuestion, Match, softmax
from rlcd.model.manifest import Manifest
from rlcd.model.ood import OodCheck, entropy
from rlcd.schema.answers import Answer, make_answer
from rlcd.schema.questions import Question

REASONS = {
    "new_question": "The model was not trained or calibrated on this question.",
    "some_options": "Only some of the question's options were asked for.",
    "other_fields": "The state has other fields than those that the model was trained on.",
    "too_long": "The state is longer than any that the model was trained or calibrated on.",
    "unfamiliar": "The state is unlike those that the model was trained on.",
    "not_measured": "Held-out rows have not borne out this question's probabilities.",
    "no_threshold": "No threshold has been proved for this answer.",
    "below_threshold": "The answer's probability is under its threshold.",
}
"""Why an answer is not safe to act on. The first that applies is its `x_reason`."""


class Prediction(NamedTuple):
    """What the weights give for one state, which no calibration changes.

    `logits` are raw, by question id. A state without an `embedding` is never trusted.
    `trunk` holds its tokens, and `fits` says that it has the trained shape.
    """

    logits: Mapping[str, np.ndarray]
    embedding: np.ndarray | None = None
    trunk: Tokens = ()
    fits: bool = True


def doubt_of(manifest: Manifest, ood: OodCheck | None, prediction: Prediction) -> str | None:
    """Give the reason to trust no answer about a state, if there is one."""
    if not prediction.fits:
        return "other_fields"
    if len(prediction.trunk) > manifest.longest_state:
        return "too_long"
    if ood is None:
        return "not_measured"
    known = prediction.embedding is not None and ood.holds(prediction.embedding, prediction.trunk)
    return None if known else "unfamiliar"


class Answerer:
    """Answers questions that have the same number of options, as the rows of one table."""

    def __init__(self, manifest: Manifest, asked: Sequence[tuple[Question, Match | None]]) -> None:
        self._claims = [_Claims.of(manifest, *each) for each in asked]
        self._limited = any(each.known and each.known.max_entropy for each in self._claims)
        fitted = [_calibration(manifest, *each) for each in asked]
        self._temperatures = np.array([[each.temperature] for each in fitted])
        none = [0.0] * len(asked[0][0].options)
        self._offsets = np.array([each.offsets or none for each in fitted])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Calibrate raw logits [questions, options]."""
        return softmax(logits, self._temperatures, self._offsets)

    def answers(self, shares: np.ndarray, doubt: str | None) -> list[Answer]:
        """Give the answers with these probabilities, and say how far to trust each."""
        spreads = entropy(shares).tolist() if self._limited and not doubt else repeat(0.0)
        return list(map(_Claims.answer, self._claims, shares.tolist(), spreads, repeat(doubt)))


def calibrated(
    manifest: Manifest, question: Question, match: Match | None, logits: np.ndarray
) -> np.ndarray:
    """Give one question's probabilities, as an `Answerer` does."""
    return _calibration(manifest, question, match).apply(logits)


def with_claims(
    manifest: Manifest,
    question: Question,
    match: Match | None,
    shares: np.ndarray,
    doubt: str | None,
) -> Answer:
    """Give one question's answer with these probabilities, as an `Answerer` does."""
    claims = _Claims.of(manifest, question, match)
    return claims.answer(shares.tolist(), float(entropy(shares)), doubt)


def _calibration(manifest: Manifest, question: Question, match: Match | None) -> Calibration:
    """Give what was fitted for a question, with any offsets in the order of its own options."""
    known = manifest.questions[match.name] if match else None
    # A subset read through the open read-out is another prompt, so nothing fitted holds for it.
    if match and known and (match.whole or known.readout == "learned"):
        return known.calibration.at(match.positions)
    temperatures = manifest.probe_temperatures | manifest.open_temperatures
    return Calibration(temperatures.get(question.type, 1.0))


class _Claims(NamedTuple):
    """What a manifest claims for a question, whose options lie at `positions` of a `known` one."""

    question: Question
    known: KnownQuestion | None = None
    positions: Sequence[int] = ()
    whole: bool = False

    @classmethod
    def of(cls, manifest: Manifest, question: Question, match: Match | None) -> "_Claims":
        if match is None:
            return cls(question)
        return cls(question, manifest.questions[match.name], match.positions, match.whole)

    def answer(self, shares: list[float], spread: float, doubt: str | None) -> Answer:
        question, known, positions, whole = self
        answer = make_answer(question, shares)
        if known is None:
            return answer | {"x_readout": "open", "x_calibrated": False, "x_reason": "new_question"}
        reason = doubt if whole else "some_options"
        if not reason and known.max_entropy and spread > known.max_entropy:
            reason = "unfamiliar"
        reason = reason or (None if known.measured else "not_measured")
        answer["x_readout"], answer["x_calibrated"] = known.readout, not reason
        if not reason:
            top = max(shares)
            least = known.threshold(positions[shares.index(top)])
            reason = "no_threshold" if least is None else "below_threshold" * (top < least)
        if known.thresholds:
            answer["x_act"] = not reason
        if reason:
            answer["x_reason"] = reason
        return answer
