"""The server's side of the decision log: it writes off the event loop, and may fail alone."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from queue import Full, Queue
from typing import Any

from rlcd.data.log import Decision, Log, LogError

_WAITING = 1000
_PATIENCE_SECONDS = 1.0
_log = logging.getLogger("uvicorn.error")


class Journal:
    """One thread owns the log. Decisions that arrive while it writes share the next commit."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._writer = ThreadPoolExecutor(1, "rlcd-journal")
        self._waiting: Queue[tuple[Decision, list[bool]]] = Queue(_WAITING)
        self._failing = False

    async def record(self, decision: Decision) -> bool:
        """Say whether a decision is on disk. A stalled disk delays that by a second at most."""
        written: list[bool] = []
        try:
            self._waiting.put_nowait((decision, written))
        except Full:
            return False
        flushed = asyncio.wrap_future(self._writer.submit(self._flush))
        await asyncio.wait([flushed], timeout=_PATIENCE_SECONDS)
        return bool(written)

    async def add_feedback(self, request_id: str, feedback: Any) -> None:
        """Return once the feedback is on disk."""
        await asyncio.wrap_future(self._writer.submit(self._log.add_feedback, request_id, feedback))

    def close(self) -> None:
        """Write what waits, and close the log."""
        self._writer.shutdown()
        self._log.close()

    def _flush(self) -> None:
        batch = [self._waiting.get_nowait() for _ in range(self._waiting.qsize())]
        if not batch:
            return
        try:
            self._log.add([decision for decision, _ in batch])
        except LogError as error:
            if not self._failing:
                _log.error("%s Answers go on, but are not logged until it can be written.", error)
            self._failing = True
        else:
            self._failing = False
            for _, written in batch:
                written.append(True)
