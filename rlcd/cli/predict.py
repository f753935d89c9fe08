"""`rlcd predict`: each row of a file with its answers, in order and in flat memory."""

import glob
import hashlib
import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from rlcd import storage
from rlcd.cli.answerers import Local, Server
from rlcd.data.answer_store import AnswerStore, open_store
from rlcd.data.answer_table import as_cells, as_fields, without_answers
from rlcd.data.files import read_rows
from rlcd.data.table_output import check_format, fitting, json_line, write_stream
from rlcd.data.tables import Row
from rlcd.errors import InputError
from rlcd.evaluation.remote import is_url
from rlcd.progress import bar, say
from rlcd.schema.answers import Answer
from rlcd.schema.content import as_text
from rlcd.schema.examples import Example


def run(args: Namespace) -> None:
    if args.out:
        check_format(Path(args.out))
    launched = "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if is_url(args.model):
        if not launched or os.environ["RANK"] == "0":  # Each would pay for every row.
            _predict(args, Server(args))
    elif launched:
        from rlcd.cli.sharing import share

        share(args, partial(_predict, args))
    else:
        _predict(args, Local(args))


def _predict(args: Namespace, answerer: Local | Server) -> None:
    if not args.out:
        _Job(args, answerer, None).print()
        return
    out = Path(args.out)
    with storage.drafting(out) as draft:
        if out.is_dir() or (out.exists() and not args.overwrite):
            raise InputError(f"{out} exists. Choose another --out, or add --overwrite.")
        _Job(args, answerer, out).write(draft, out)
    say(f"Saved the answers to {out}")


class _Job:
    """Checks every row, answers those that an earlier run did not, and then writes them all."""

    def __init__(self, args: Namespace, answerer: Local | Server, out: Path | None) -> None:
        self._args, self._answerer, self._out = args, answerer, out
        # A server's answers cost money, so they outlast a trial, and serve an --out of any name.
        self._paid = isinstance(self._answerer, Server)
        self._keep = self._paid and args.limit is not None
        self._stem = out.name if out and not self._paid else Path(args.data).name
        data = Path(args.data).resolve() if Path(args.data).exists() else args.data
        job = repr((data, args.state, self._answerer.identity)).encode()
        name = f"{self._stem}.{hashlib.sha256(job).hexdigest()[:8]}.unfinished"
        self._store = out.resolve().with_name(name) if out else Path(name)

    def print(self) -> None:
        """Write JSON Lines to standard output."""
        if isinstance(self._answerer, Server):
            with open_store(self._store, self._keep) as store:
                self._answer(store)
                sys.stdout.writelines(map(json_line, self._answered(store)))
            return
        total, _ = self._check(None)
        rows, copies = itertools.tee(self._rows())
        answers = self._answerer.answers(example for _, example in copies)
        for given, each in zip(bar("Predicting", total, iterable=answers), rows, strict=True):
            sys.stdout.write(json_line(self._output(*each, given)))

    def write(self, draft: Path, out: Path) -> None:
        """Write a file, which appears only when it is whole."""
        with open_store(self._store, self._keep) as store:
            self._answer(store)
            # A link's target may have another suffix than the name that chose the format.
            draft = draft.with_name(out.name)
            write_stream(self._answered(store), draft)
            storage.publish(draft, out)
        earlier = f"{glob.escape(self._stem)}.{'[0-9a-f]' * 8}.unfinished*"
        for stale in () if self._paid else self._store.parent.glob(earlier):
            stale.unlink()

    def _answer(self, store: AnswerStore) -> None:
        total, done = self._check(store)
        if done:
            say(f"Resuming: {done:,} of {total:,} rows have their answers in {self._store}.")
        if done < total:
            rows = store.unanswered(example for _, example in self._rows())
            with closing(self._answerer.fill(store, rows, total - done)) as answers:
                for _ in bar("Predicting", total, iterable=answers, initial=done):
                    pass
        if self._keep:
            say(f"A higher --limit will reuse these answers, until you delete {self._store}.")

    def _check(self, store: AnswerStore | None) -> tuple[int, int]:
        """Count the rows, and those answered. A bad row stops the run here, before any work."""
        total, done, longest, most = 0, 0, None, -1
        for _, example in self._rows():
            total, done = total + 1, done + bool(store and store.has(example))
            if (length := len(as_text(example.state))) > most:
                longest, most = example, length
        if longest is None:
            raise InputError(f"{self._args.data}: there are no rows.")
        if isinstance(self._answerer, Local):
            self._answerer.check_length(longest)
        return total, done

    def _rows(self) -> Iterator[tuple[dict[str, Any], Example]]:
        """Read the file again, giving each row's own columns and what to ask about it."""
        read: Iterable[Row] = itertools.islice(read_rows(self._args.data), self._args.limit)
        read = map(_own_columns, fitting(read, self._out) if self._out else read)
        rows, copies = itertools.tee(read)
        return zip((row for _, row in rows), self._answerer.examples(copies), strict=True)

    def _answered(self, store: AnswerStore) -> Iterator[dict[str, Any]]:
        for row, example in self._rows():
            if (answers := store.get(example)) is None:
                raise InputError(f"{example.place} changed meanwhile. Run the command again.")
            yield self._output(row, example, answers)

    def _output(
        self, row: dict[str, Any], example: Example, answers: dict[str, Answer]
    ) -> dict[str, Any]:
        given = example.questions, answers, self._answerer.columns
        if self._out and self._out.suffix.lower() != ".jsonl":
            return row | as_cells(*given, self._args.probabilities)
        return row | as_fields(*given)


def _own_columns(row: Row) -> Row:
    """Drop an earlier run's answers, and refuse to write over the user's own "answers"."""
    place, fields = row[0], without_answers(row[1])
    old = fields.pop("answers", {})
    if not (
        isinstance(old, dict) and all(isinstance(a, dict) and "type" in a for a in old.values())
    ):
        raise InputError(f'{place}: the answers would replace the column "answers". Rename it.')
    return place, fields
