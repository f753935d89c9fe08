"""New learned heads that start from their options' words, so that a few labels go further.

The learned branch ends in "Topic:", where a language model already predicts words for what the
state is about. Its rows for an option's words are therefore a first guess at that option's row.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from torch import Tensor

from rlcd.data.variation import spoken
from rlcd.model.heads import Heads
from rlcd.model.prompt import Renderer
from rlcd.quality.refitting import run_gists
from rlcd.sampler.model import Model
from rlcd.schema.questions import Question
from rlcd.training.lessons import Lesson, Topic

_MOST_ROWS, _MOST_TOKENS = 128, 20_000
_SPREADS = np.arange(0.25, 4.1, 0.25)  # Deviations of the first logits to try.
_LEAST_GAIN = 2.0  # Nats. Words that gain less may have done so by chance.
_WORTH, _LEAST_SHARE = 2.0, 0.25  # The labels that an option's words are worth, and their floor.


class Sample(NamedTuple):
    """Some lessons, each with its state's gist, and the share of all lessons that was looked at."""

    lessons: Sequence[tuple[Lesson, np.ndarray]]
    share: float


def sample_gists(start: Model, lessons: Sequence[Lesson], seed: int) -> Sample:
    """Draw some lessons that teach a new head, each with the starting model's gist of its state."""
    drawn: list[Lesson] = []
    tokens = seen = 0
    for number in np.random.default_rng([seed, 4]).permutation(len(lessons)):
        lesson, seen = lessons[number], seen + 1
        if any(any(label) and _is_new(topic, start.heads) for topic, label, _ in lesson.labels):
            drawn.append(lesson)
            tokens += len(lesson.trunk)
        if len(drawn) == _MOST_ROWS or tokens > _MOST_TOKENS:
            break
    gists = run_gists(start, [lesson.trunk for lesson in drawn], None)
    return Sample(list(zip(drawn, gists, strict=True)), seen / len(lessons))


def start_from_words(
    old: Heads,
    extended: Heads,
    sample: Sample,
    vocabulary: Tensor,
    renderer: Renderer,
    may_act: bool = True,
) -> Heads:
    """Fill the new rows of `extended`, as far as the sample's labels bear their words out.

    `vocabulary` is the language-model head's weight. A head whose words tell nothing stays zero.

    Shorter rows learn better from a few labels, but bring off-topic states nearer to the training
    states. So they shrink only in a run that proves no threshold to act on.
    """
    names: dict[int, str] = {}
    cases: dict[tuple[int, ...], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
    for lesson, gist in sample.lessons:
        for topic, label, _ in lesson.labels:
            if topic.rows and _is_new(topic, old):
                names |= _words(topic.question, topic.rows)
                shares = np.array(label)[np.argsort(topic.rows)]
                cases[tuple(sorted(topic.rows))].append((gist, shares))
    weight = extended.weight.copy()
    for rows in sorted(cases, key=len):  # A whole question has the last word over its subsets.
        words = [vocabulary[renderer.words(names[row])].float().mean(0).cpu() for row in rows]
        gists, labels = map(np.stack, zip(*cases[rows], strict=True))
        fitted = _fitted(np.stack(words), extended.bias[list(rows)], gists, labels)
        if not may_act:
            labels_each = len(labels) / sample.share / len(rows)
            fitted = fitted * np.clip(_WORTH / labels_each, _LEAST_SHARE, 1)
        weight[list(rows)] = fitted
    return Heads(weight, extended.bias)


def _is_new(topic: Topic, heads: Heads) -> bool:
    """A noul's options have no words of their own."""
    return topic.question.type != "noul" and (topic.rows or [0])[0] >= len(heads.bias)


def _words(question: Question, rows: Sequence[int]) -> Mapping[int, str]:
    return {
        row: " " + re.sub(r"[\W_]+", " ", spoken(question, option)).strip().lower()
        for option, row in enumerate(rows)
    }


def _fitted(
    words: np.ndarray, bias: np.ndarray, gists: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Keep what sets the options apart, and scale it to fit the labels."""
    weight = _unit(words - words.mean(0))
    # What all gists share would favour some words for every state, and upset the base rates.
    common = _unit(gists.mean(0))
    weight -= np.outer(weight @ common, common)
    logits = gists @ weight.T
    scales = np.append(0, _SPREADS / (logits.std() + 1e-3))
    fits = np.array([(labels * log_softmax(bias + s * logits, 1)).sum() for s in scales])
    fits[0] += _LEAST_GAIN
    return weight * scales[fits.argmax()]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-6)
