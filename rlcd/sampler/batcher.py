"""Batching across requests: one thread that fills each pass from whatever is waiting."""

import threading
from concurrent.futures import Future
from typing import NamedTuple

from rlcd.errors import RlcdError
from rlcd.model.forest import Tree
from rlcd.sampler.model import Model, Request
from rlcd.sampler.scheduler import Job
from rlcd.schema.answers import Answer


class OverloadedError(RlcdError):
    """The queue is full, or closed."""


class _Ticket(NamedTuple):
    request: Request
    future: Future[dict[str, Answer]]


class Batcher:
    """Answers prepared requests in the background. It never waits for a batch to fill."""

    def __init__(self, model: Model, queue_tokens: int) -> None:
        self.model = model
        self.queue_tokens = queue_tokens
        self.queued = 0
        self._tickets: dict[Job, _Ticket] = {}
        self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="rlcd-batcher", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> Future[dict[str, Answer]]:
        """Queue a request. Cancelling the future drops its remaining work at the next pass.

        An empty queue takes a request of any size.
        """
        job, ticket = self.model.scheduler.job(request.tree), _Ticket(request, Future())
        with self._changed:
            if self._closed or (
                self._tickets and self.queued + request.tree.size > self.queue_tokens
            ):
                raise OverloadedError("The server is overloaded. Try again shortly.")
            self._tickets[job] = ticket
            self.queued += request.tree.size
            self._changed.notify()
        return ticket.future

    def close(self) -> None:
        """Finish what was accepted, and take no more."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._tickets or self._closed)
                if not self._tickets:
                    return
                for job, ticket in list(self._tickets.items()):
                    if ticket.future.cancelled():
                        self._release(job)
                waiting = list(self._tickets)
            if waiting:
                self._run(self.model.scheduler.choose(waiting))

    def _run(self, chosen: list[tuple[Job, Tree]]) -> None:
        try:
            self.model.scheduler.run(chosen)
        except Exception as error:
            if len(chosen) == 1:
                self._settle(chosen[0][0], error)
            else:  # Each goes again alone, so that only the one at fault fails.
                for each in chosen:
                    self._run([each])
            return
        for job, _ in chosen:
            if job.done:
                self._settle(job, None)

    def _settle(self, job: Job, error: Exception | None) -> None:
        request, future = self._release(job)
        if not future.set_running_or_notify_cancel():
            return
        try:
            if error:
                raise error
            future.set_result(self.model.answers(request, job.hidden))
        except Exception as failure:
            future.set_exception(failure)

    def _release(self, job: Job) -> _Ticket:
        with self._changed:
            ticket = self._tickets.pop(job)
            self.queued -= ticket.request.tree.size
            return ticket
