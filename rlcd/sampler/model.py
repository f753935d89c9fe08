"""A loaded decision model: states and questions in, calibrated answers out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from rlcd.data.answer_table import as_cells, without_answers
from rlcd.data.examples import table_state
from rlcd.data.files import read_rows
from rlcd.data.shape import is_blank
from rlcd.errors import InputError, at
from rlcd.model.answering import Prediction, doubt_of
from rlcd.model.folder import Folder
from rlcd.model.forest import Tokens, Tree
from rlcd.model.heads import Catalogue, Heads, Match, Readout
from rlcd.model.manifest import Manifest
from rlcd.model.ood import OodCheck
from rlcd.model.prompt import Branch, Renderer
from rlcd.sampler.overlap import map_ahead
from rlcd.sampler.plan import PlanCache, QuestionPlan, Reader, Reading, Source
from rlcd.sampler.scheduler import Scheduler
from rlcd.schema.answers import Answer, TypedAnswer
from rlcd.schema.content import Content, as_text, check_content
from rlcd.schema.examples import Example
from rlcd.schema.questions import Question, Questions, parse_questions

if TYPE_CHECKING:
    import pandas

_ROWS_AT_ONCE = 1024
_TOKENISED_AT_ONCE = 64


@dataclass(frozen=True)
class Request:
    """A state and its questions, checked and tokenised. Without `embedding`, it is not trusted."""

    tree: Tree
    readings: dict[str, Reading]
    embedding: int | None = None
    fits: bool = True
    reader: Reader | None = None


class _State(NamedTuple):
    """What is kept of a state, whose owner may change it as soon as it has been read."""

    text: str
    fits: bool
    blank: bool


Computed = tuple[Request, list[np.ndarray]]
"""A request, and the hidden state of each of its branches."""


class Model:
    """Answers typed questions about a state. Get one from `rlcd.load`; threads may share it."""

    def __init__(
        self,
        folder: Folder,
        renderer: Renderer,
        heads: Heads,
        scheduler: Scheduler,
        ood: OodCheck | None = None,
    ) -> None:
        self.folder, self.name, self.manifest = folder, folder.name, folder.manifest
        self.renderer, self.heads, self.scheduler, self.ood = renderer, heads, scheduler, ood
        self._catalogue, self._plans = Catalogue(folder.manifest.questions), PlanCache()

    def with_manifest(self, manifest: Manifest, ood: OodCheck | None = None) -> "Model":
        """Give a model of the same weights, with other read-outs, calibration and thresholds."""
        folder = replace(self.folder, manifest=manifest)
        return Model(folder, self.renderer, self.heads, self.scheduler, ood)

    @property
    def questions(self) -> dict[str, Question]:
        """The questions that the model was trained or calibrated on."""
        return self.manifest.asked

    def decide(
        self, state: Content, questions: Mapping[str, Any] | None = None
    ) -> dict[str, TypedAnswer]:
        """Answer each question, by id. Questions default to the model's own."""
        request = self.prepare(state, self.plan(self._or_own(questions)))
        [job] = self.scheduler.finish([self.scheduler.job(request.tree)])
        return cast(dict[str, TypedAnswer], self.answers(request, job.hidden))

    def decide_many(
        self, states: Iterable[Content], questions: Mapping[str, Any] | None = None
    ) -> Iterator[dict[str, TypedAnswer]]:
        """Answer the same questions about many states, in order and in batches.

        A DataFrame or a Dataset gives a state for each row, from the model's own columns.
        """
        answers = self._answer_each(states, parse_questions(self._or_own(questions)))
        return cast(Iterator[dict[str, TypedAnswer]], answers)

    def predict(
        self,
        states: Iterable[Content],
        questions: Mapping[str, Any] | None = None,
        *,
        probabilities: bool = False,
    ) -> "pandas.DataFrame":
        """Answer as `decide_many` does, in the columns of `rlcd predict` and on a frame's index.

        With `probabilities`, every option has a column.
        """
        import pandas

        asked = parse_questions(self._or_own(questions))
        answers = self._answer_each(states, asked)
        rows = [as_cells(asked, each, self.manifest.columns, probabilities) for each in answers]
        if not rows:  # An empty batch still has the columns.
            return self.predict([""], questions, probabilities=probabilities)[:0]
        index = states.index if isinstance(states, pandas.DataFrame | pandas.Series) else None
        return pandas.DataFrame(rows, index)

    def warm_up(self) -> None:
        """Do now what would slow the first requests. On a GPU, this records graphs."""
        self.scheduler.warm_up()

    def forget(self) -> None:
        """Drop what it remembers of earlier questions, as a benchmark with cold caches must."""
        self._plans.clear()
        self.renderer.forget()

    def plan(
        self, questions: Any, readout: Readout | None = None, strict: bool = True
    ) -> QuestionPlan:
        """Check questions as `parse_questions` does, and choose each one's read-out or force one.

        Identical branches are computed once. A set that was asked before costs only a look-up.
        """
        make = partial(self._plan, questions, readout, strict)
        return self._plans.get(questions, (readout, strict), make)

    def prepare(self, state: Any, plan: QuestionPlan) -> Request:
        """Check and tokenise a state. This does no model work."""
        checked = self._checked(state)
        return self._request(checked, self.renderer.trunk(checked.text), plan)

    def requests(
        self, examples: Iterable[Example], readout: Readout | None = None
    ) -> Iterator[Request]:
        """Prepare rows, naming any that is refused. States are tokenised several at a time."""

        def checked(example: Example) -> tuple[Example, _State]:
            with at(example.place):
                return example, self._checked(example.state)

        stream, questions = map(checked, examples), None
        while batch := list(islice(stream, min(_TOKENISED_AT_ONCE, _ROWS_AT_ONCE))):
            trunks = self.renderer.trunks([state.text for _, state in batch])
            for example, state in batch:
                with at(example.place):
                    if questions is not example.questions:
                        questions, plan = example.questions, self.plan(example.questions, readout)
                    request = self._request(state, next(trunks), plan)
                yield request

    def run(self, requests: Iterable[Request]) -> Iterator[Computed]:
        """Give each request with its branches' hidden states, in order and in bounded memory.

        A card computes one batch while this thread prepares the next and finishes the last.
        """
        batches = iter(partial(self._next_batch, iter(requests)), [])
        # On a CPU, the two would only compete for the cores.
        apart = self.scheduler.backend.accelerated
        return chain.from_iterable((map_ahead if apart else map)(self._compute, batches))

    def read(self, request: Request, hidden: Sequence[np.ndarray]) -> Prediction:
        """Give each question's raw logits, in the order of its options."""
        return _prediction(request, hidden, self._reader(request).logits(self.heads, hidden))

    def answers(self, request: Request, hidden: Sequence[np.ndarray]) -> dict[str, Answer]:
        """Give each question's calibrated answer."""
        doubt = doubt_of(self.manifest, self.ood, _prediction(request, hidden, {}))
        return self._reader(request).answers(self.heads, hidden, doubt)

    def _plan(self, questions: Any, readout: Readout | None, strict: bool) -> QuestionPlan:
        branches: dict[Tokens, int] = {}
        readings = {}
        learned, total = tuple(self.manifest.frame.learned), 0
        for name, question in parse_questions(questions, strict).items():
            match = self._catalogue.find(question)
            chosen = readout or (match.known.readout if match else "open")
            if chosen == "learned" and match:
                shown = [Branch(learned, range(len(match.positions)), match.rows())]
            else:
                shown = self._open_branches(question, match)
                lengths = [len(each.tokens) for each in shown]
                total += sum(lengths)
                self.renderer.check(0, max(lengths), total)
            sources = [
                Source(branches.setdefault(tokens, len(branches)), order, rows)
                for tokens, order, rows in shown
            ]
            readings[name] = Reading(question, chosen, match, sources)
        known = any(each.match for each in readings.values())
        embedding = branches.setdefault(learned, len(branches)) if known else None
        return QuestionPlan(list(branches), readings, embedding, Reader(self.manifest, readings))

    def _checked(self, state: Any) -> _State:
        state, fits = self.manifest.conform(check_content(state, ("state",)))
        return _State(as_text(state), fits, is_blank(state))

    def _request(self, state: _State, trunk: Tokens, plan: QuestionPlan) -> Request:
        lengths = [len(branch) for branch in plan.branches]
        self.renderer.check(len(trunk), max(lengths), sum(lengths))
        embedding = plan.embedding if state.fits and not state.blank else None
        tree = Tree(trunk, plan.branches)
        return Request(tree, plan.readings, embedding, state.fits, plan.reader)

    def _reader(self, request: Request) -> Reader:
        """Give its plan's reader, unless the request was changed or is another model's."""
        reader = request.reader
        if reader and reader.readings is request.readings and reader.manifest is self.manifest:
            return reader
        return Reader(self.manifest, request.readings)

    def _compute(self, batch: list[Request]) -> list[Computed]:
        jobs = [self.scheduler.job(request.tree, cached=False) for request in batch]
        for _ in self.scheduler.finish(jobs):
            pass
        return [(request, job.hidden) for request, job in zip(batch, jobs, strict=True)]

    def _answer_each(self, states: Any, asked: Questions) -> Iterator[dict[str, Answer]]:
        if isinstance(states, str | bytes | Mapping):
            raise InputError(
                "Expected a list of states or a DataFrame. For one state, call decide."
            )
        if hasattr(states, "columns") or hasattr(states, "features"):
            states = (self._state_in(*row) for row in read_rows(states))
        rows = (Example(state, asked, {}, f"state {n}") for n, state in enumerate(states, 1))
        return (self.answers(*each) for each in self.run(self.requests(rows)))

    def _open_branches(self, question: Question, match: Match | None) -> list[Branch]:
        """Show a known question as it was measured, however the request words or orders it."""
        if not (match and match.whole) or question.key == match.known.question.key:
            return self.renderer.branches(question)
        asked = [*np.argsort(match.positions).tolist(), len(match.positions)]
        return [
            each._replace(order=[asked[option] for option in each.order])
            for each in self.renderer.branches(match.known.question)
        ]

    def _state_in(self, place: str, row: dict[str, Any]) -> Content:
        """Take a table's row as training would have, leaving out its other columns."""
        names, row = self.manifest.columns.state, without_answers(row)
        if not names and "state" in row:
            return row["state"]
        with at(place):
            return table_state(row, names) if names or len(row) == 1 else row

    def _next_batch(self, stream: Iterator[Request]) -> list[Request]:
        batch, room = [], 16 * self.scheduler.backend.pack_tokens
        for request in islice(stream, _ROWS_AT_ONCE):
            batch.append(request)
            if (room := room - request.tree.size) <= 0:
                break
        return batch

    def _or_own(self, questions: Mapping[str, Any] | None) -> Mapping[str, Any]:
        if questions is None and not self.manifest.questions:
            raise InputError(f"{self.name} has no questions of its own. Pass some.")
        return self.questions if questions is None else questions


def _prediction(
    request: Request, hidden: Sequence[np.ndarray], logits: Mapping[str, np.ndarray]
) -> Prediction:
    embedding = None if request.embedding is None else hidden[request.embedding]
    return Prediction(logits, embedding, request.tree.trunk, request.fits)
