"""What answers the rows of `rlcd predict`: a model on this machine, or a server.

Each has the `columns` that it remembers, and an `identity` that tells its jobs from others.
"""

import itertools
from argparse import Namespace
from collections.abc import Generator, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from rlcd.api.rows import Source, read_examples
from rlcd.data.answer_store import AnswerStore
from rlcd.data.columns import Columns
from rlcd.data.examples import questions_beside, to_examples
from rlcd.data.files import read_questions
from rlcd.data.tables import Row
from rlcd.errors import InputError
from rlcd.evaluation.remote import CONCURRENCY, Remote
from rlcd.schema.answers import Answer
from rlcd.schema.examples import Example

if TYPE_CHECKING:
    from rlcd.sampler.model import Model


class Local:
    """A model on this machine. Only this imports torch, which takes seconds."""

    def __init__(self, args: Namespace) -> None:
        from rlcd.backbones.registry import open_model

        if args.remote_model:
            raise InputError(f"--remote-model goes with a server's URL, which {args.model} is not.")
        self._args, self._folder = args, open_model(args.model)
        self.columns = self._folder.manifest.columns
        self.identity = self._folder.origin, self._folder.manifest.questions, args.precision

    def examples(self, rows: Iterable[Row]) -> Iterator[Example]:
        """Read rows with the model's own questions and columns, unless the flags name others."""
        source = Source.of(vars(self._args))
        return read_examples(source, self._folder.manifest, labelled=False, rows=rows)

    def check_length(self, row: Example) -> None:
        """Refuse a row that is too long."""
        next(self._model.requests([row]))

    def answers(self, rows: Iterable[Example]) -> Iterator[dict[str, Answer]]:
        """Answer rows in order."""
        model = self._model
        return (model.answers(*each) for each in model.run(model.requests(rows)))

    def fill(
        self, store: AnswerStore, rows: Iterable[Example], count: int
    ) -> Generator[object, None, None]:
        """Answer rows into a store, yielding once for each."""
        rows, copies = itertools.tee(rows)
        for row, answers in zip(rows, self.answers(copies), strict=True):
            store.put(row, answers)
            yield answers

    @cached_property
    def _model(self) -> "Model":
        from rlcd.sampler.loading import load_folder

        return load_folder(self._folder, self._args.device, self._args.precision)


class Server:
    """Any server of System One or of OpenAI's protocol."""

    def __init__(self, args: Namespace) -> None:
        self._args, self._remote = args, Remote(args.model, args.api_key, args.remote_model)
        self._asked = (
            read_questions(args.questions)
            if args.questions
            else self._remote.questions() or questions_beside(args.data)
        )
        self.columns = Columns(args.state)
        self.identity = self._remote.name, self._remote.model, self._asked

    def examples(self, rows: Iterable[Row]) -> Iterator[Example]:
        """Read rows with the questions of --questions, or else with the server's own."""
        return to_examples(rows, self._asked, self.columns, labelled=False)

    def fill(
        self, store: AnswerStore, rows: Iterable[Example], count: int
    ) -> Generator[object, None, None]:
        """Say where `count` rows are going, and answer them into a store, yielding for each."""
        self._remote.announce(count)
        return self._remote.answers(rows, self._args.concurrency or CONCURRENCY, store.put)
