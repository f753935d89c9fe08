"""All that answering a set of questions takes apart from the state, worked out once."""

import marshal
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlcd.model.answering import Answerer
from rlcd.model.forest import Tokens
from rlcd.model.heads import Heads, Match, Readout
from rlcd.model.manifest import Manifest
from rlcd.model.pages import join_pages
from rlcd.schema.answers import Answer
from rlcd.schema.questions import Question

_CACHE_SIZE = 2**20  # In bytes of questions and in tokens, which comes to some tens of MB.
_LEAST_SIZE = 1000


class Source(NamedTuple):
    """A branch's number, the options that it answers for, and their rows of the heads."""

    branch: int
    order: Sequence[int]
    rows: list[int]


class Reading(NamedTuple):
    """How a question is answered. Only a choice in pages has several sources."""

    question: Question
    readout: Readout
    match: Match | None
    sources: list[Source]


class Reader:
    """From hidden states to answers, in a number of array operations that hardly grows.

    Each branch takes one product with the heads, however many questions read it. Questions with
    the same number of options are then one table of logits.
    """

    def __init__(self, manifest: Manifest, readings: Mapping[str, Reading]) -> None:
        self.manifest, self.readings = manifest, readings
        wanted = defaultdict(set)
        for reading in readings.values():
            for source in reading.sources:
                wanted[source.branch].update(source.rows)
        self._products = [(branch, _run_of(sorted(rows))) for branch, rows in wanted.items()]
        computed = [(branch, row) for branch, rows in self._products for row in rows]
        places, end = {pair: place for place, pair in enumerate(computed)}, len(computed)

        # Each question's logits are picked from those products, followed by the joined pages.
        self._paged: list[tuple[list[Sequence[int]], list[np.ndarray]]] = []
        picks: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
        for name, (question, _, _, sources) in readings.items():
            orders, count = [each.order for each in sources], len(question.options)
            shown = [np.array([places[each.branch, row] for row in each.rows]) for each in sources]
            if len(sources) == 1:
                picks[count][name] = join_pages(orders, shown)
            else:
                self._paged.append((orders, shown))
                picks[count][name], end = np.arange(end, end + count), end + count
        self._tables = [
            (
                list(table),
                np.array(list(table.values())),
                Answerer(manifest, [(readings[n].question, readings[n].match) for n in table]),
            )
            for table in picks.values()
        ]
        self._order = dict.fromkeys(readings)

    def logits(self, heads: Heads, hidden: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Give each question's raw logits, in the order of its options."""
        every, logits = self._every_logit(heads, hidden), self._blank()
        for names, picks, _ in self._tables:
            logits.update(zip(names, every[picks], strict=True))
        return logits

    def answers(
        self, heads: Heads, hidden: Sequence[np.ndarray], doubt: str | None
    ) -> dict[str, Answer]:
        """Give each question's calibrated answer, about a state that is trusted but for `doubt`."""
        every, answers = self._every_logit(heads, hidden), self._blank()
        for names, picks, answerer in self._tables:
            said = answerer.answers(answerer.probabilities(every[picks]), doubt)
            answers.update(zip(names, said, strict=True))
        return answers

    def _blank(self) -> dict[str, Any]:
        return self._order.copy()

    def _every_logit(self, heads: Heads, hidden: Sequence[np.ndarray]) -> np.ndarray:
        parts = [heads.logits(hidden[branch], rows) for branch, rows in self._products]
        every = np.concatenate(parts or [np.empty(0)])
        joined = [join_pages(orders, [every[p] for p in pages]) for orders, pages in self._paged]
        return np.concatenate([every, *joined]) if joined else every


def _run_of(rows: list[int]) -> Sequence[int]:
    """Computing a few rows between those wanted costs less than copying the wanted ones out."""
    run = range(rows[0], rows[-1] + 1)
    return run if len(run) <= 2 * len(rows) else rows


class QuestionPlan(NamedTuple):
    """The branches for a set of questions. It suits any state, and nothing may change it.

    `embedding` is the branch that tells whether a state is familiar, if any question is known.
    """

    branches: list[Tokens]
    readings: dict[str, Reading]
    embedding: int | None
    reader: Reader


class PlanCache:
    """The plans of the sets of questions that were asked most recently. Threads may share it."""

    def __init__(self) -> None:
        self._plans: OrderedDict[bytes, tuple[QuestionPlan, int]] = OrderedDict()
        self._size, self._lock = 0, threading.Lock()

    def get(self, questions: Any, how: Any, make: Callable[[], QuestionPlan]) -> QuestionPlan:
        """Give the plan for exactly these questions, checked or not, and `make` it if need be."""
        if (key := _key(questions, how)) is None:
            return make()
        with self._lock:
            if key in self._plans:
                self._plans.move_to_end(key)
                return self._plans[key][0]
        plan = make()
        size = _LEAST_SIZE + len(key) + sum(map(len, plan.branches))
        with self._lock:
            if key not in self._plans and size <= _CACHE_SIZE:
                self._plans[key] = plan, size
                self._size += size
            while self._size > _CACHE_SIZE:
                self._size -= self._plans.popitem(last=False)[1][1]
        return plan

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._plans.clear()
            self._size = 0


def _key(questions: Any, how: Any) -> bytes | None:
    """Unlike JSON, marshal is quick and keeps every type apart. It is never read back."""
    if not isinstance(questions, Mapping):
        return None
    plain = {n: q.to_json() if isinstance(q, Question) else q for n, q in questions.items()}
    try:
        return marshal.dumps((plain, how), 2)  # Later versions depend on objects' identities.
    except ValueError:  # It holds something other than plain data.
        return None
