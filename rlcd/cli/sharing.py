"""`rlcd predict` under `accelerate launch`: the first process deals the rows out to them all.

It alone reads the file and keeps the answers, so a job resumes with any number of processes.
"""

import os
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from rlcd.cli.answerers import Local
from rlcd.errors import InputError, RlcdError
from rlcd.progress import say
from rlcd.sampler.overlap import map_ahead
from rlcd.schema.answers import Answer
from rlcd.schema.content import as_text
from rlcd.schema.examples import Example

_ROWS_EACH, _CHARACTERS_EACH = 4096, 2**20  # The most that a process gets in one round.
_PATIENCE = timedelta(days=7)  # The others wait while the first checks a file of any size.

Answers = list[dict[str, Answer]]


class Team(Local):
    """A model on each process's card. Every process takes part in every round."""

    def answers(self, rows: Iterable[Example]) -> Iterator[dict[str, Answer]]:
        """Answer rows in order, as the first process."""
        for answers in map_ahead(self._lead, _rounds(rows)):
            yield from answers

    def follow(self) -> None:
        """Answer what the first process deals out, until it has no more."""
        _ = self._model  # It loads while the first process checks the file.
        while (rows := _deal(None)) is not None:
            distributed.gather_object(self._own(rows))

    def _lead(self, rows: list[Example]) -> Answers:
        count = distributed.get_world_size()
        hands: list[Any] = [None] * count
        distributed.gather_object(self._own(_deal([rows[n::count] for n in range(count)])), hands)
        for hand in hands:
            if isinstance(hand, RlcdError):
                raise hand
        return [hands[n % count][n // count] for n in range(len(rows))]

    def _own(self, rows: list[Example]) -> Answers | RlcdError:
        try:
            return list(super().answers(rows))
        except RlcdError as error:
            return error


def share(args: Namespace, job: Callable[[Local], None]) -> None:
    """Run a job in the first process, and help with it in the others."""
    if not args.out:
        raise InputError("Several processes share one standard output. Name a file with --out.")
    if args.device in ("auto", "cuda", "rocm") and (cards := torch.cuda.device_count()):
        args.device = f"cuda:{int(os.environ['LOCAL_RANK']) % cards}"
    team = Team(args)
    distributed.init_process_group("gloo", timeout=_PATIENCE)  # Only text passes between them.
    try:
        if distributed.get_rank():
            team.follow()
        else:
            say(f"Sharing the rows among {distributed.get_world_size()} processes.")
            _finish(team, job)
    finally:
        distributed.destroy_process_group()


def _finish(team: Team, job: Callable[[Local], None]) -> None:
    """Let the others go quietly, unless this process crashes. The launcher then ends them."""
    nothing = [None] * distributed.get_world_size()
    try:
        job(team)
    except (RlcdError, OSError):
        _deal(nothing)
        raise
    _deal(nothing)


def _deal(hands: list[Any] | None) -> Any:
    """Give this process its own of the first process's `hands`."""
    own = [None]
    distributed.scatter_object_list(own, hands)
    return own[0]


def _rounds(rows: Iterable[Example]) -> Iterator[list[Example]]:
    count, dealt, characters = distributed.get_world_size(), [], 0
    for row in rows:
        dealt.append(Example(row.state, row.questions, {}, row.place, {}))
        characters += len(as_text(row.state))
        if len(dealt) == count * _ROWS_EACH or characters >= count * _CHARACTERS_EACH:
            yield dealt
            dealt, characters = [], 0
    if dealt:
        yield dealt
