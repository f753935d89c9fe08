"""Batching across requests: each pass is filled from whatever is waiting."""

import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import NamedTuple

from rlcd.errors import RlcdError
from rlcd.model.forest import Tree
from rlcd.sampler.model import Model, Request
from rlcd.sampler.scheduler import Job
from rlcd.schema.answers import Answer

# A card computes a shorter state again in less time than the host takes to copy it in and out.
_CACHED_ON_A_CARD = 128

_Answers = dict[str, Answer]


class OverloadedError(RlcdError):
    """The queue is full, or closed."""


class _Ticket(NamedTuple):
    request: Request
    future: Future[_Answers]


def pass_runner() -> Executor:
    """Make the one thread that runs passes. Batchers that share it take turns, a pass each."""
    return ThreadPoolExecutor(1, "rlcd-passes")


class Batcher:
    """Answers prepared requests in the background. It never waits for a batch to fill."""

    def __init__(self, model: Model, queue_tokens: int, runner: Executor | None = None) -> None:
        self.model = model
        self.queue_tokens = queue_tokens
        self.queued = 0
        self._runner = runner or pass_runner()
        on_a_card = getattr(model.scheduler.backend, "accelerated", False)
        self._least_cached = _CACHED_ON_A_CARD if on_a_card else 0
        self._tickets: dict[Job, _Ticket] = {}
        self._closed = False
        self._lock = threading.Lock()
        self._idle = threading.Event()  # Set while no turn of ours is with the runner.
        self._idle.set()

    def submit(self, request: Request) -> Future[_Answers]:
        """Queue a request. Cancelling the future drops its remaining work at the next pass.

        An empty queue takes a request of any size.
        """
        job = self.model.scheduler.job(request.tree, len(request.tree.trunk) >= self._least_cached)
        ticket, size = _Ticket(request, Future()), request.tree.size
        with self._lock:
            if self._closed or (self._tickets and self.queued + size > self.queue_tokens):
                raise OverloadedError("The server is overloaded. Try again shortly.")
            self._tickets[job] = ticket
            self.queued += size
            if self._idle.is_set():
                self._idle.clear()
                self._runner.submit(self._take_turn)
        return ticket.future

    def drain(self) -> None:
        """Wait until the queue is empty."""
        self._idle.wait()

    def close(self) -> None:
        """Finish what was accepted, and take no more."""
        with self._lock:
            self._closed = True
        self.drain()

    def _take_turn(self) -> None:
        with self._lock:
            gone = [job for job, ticket in self._tickets.items() if ticket.future.cancelled()]
        for job in gone:
            self._release(job)
        with self._lock:
            waiting = list(self._tickets)
        if waiting:
            self._run(self.model.scheduler.choose(waiting))
        with self._lock:
            if self._tickets:
                self._runner.submit(self._take_turn)  # Behind any other batcher that waits.
            else:
                self._idle.set()

    def _run(self, chosen: list[tuple[Job, Tree]]) -> None:
        try:
            self.model.scheduler.run(chosen)
        except Exception as error:
            if len(chosen) == 1:
                _settle(self._release(chosen[0][0]).future, error)
            else:  # Each goes again alone, so that only the one at fault fails.
                for each in chosen:
                    self._run([each])
            return
        # All are worked out before any is given, so that whoever waits for them wakes once.
        for future, outcome in [self._finish(job) for job, _ in chosen if job.done]:
            _settle(future, outcome)

    def _finish(self, job: Job) -> tuple[Future[_Answers], _Answers | Exception]:
        request, future = self._release(job)
        try:
            return future, self.model.answers(request, job.hidden)
        except Exception as error:
            return future, error

    def _release(self, job: Job) -> _Ticket:
        with self._lock:
            ticket = self._tickets.pop(job)
            self.queued -= ticket.request.tree.size
            return ticket


def _settle(future: Future[_Answers], outcome: _Answers | Exception) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
