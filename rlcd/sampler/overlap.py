"""Keeping a device busy while the host reads what comes next and finishes what came before."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def map_ahead(work: Callable[[_In], _Out], batches: Iterable[_In]) -> Iterator[_Out]:
    """Map as `map` does, but with `work` in a thread that stays one batch ahead of the results.

    `batches` is read in the caller's thread. If that fails, the earlier results still come first.
    """
    worker, stream = ThreadPoolExecutor(1, "rlcd-device"), iter(batches)
    running: list[Future[_Out]] = []
    try:
        while True:
            try:
                running.append(worker.submit(work, next(stream)))
            except Exception as end:
                yield from (each.result() for each in running)
                if isinstance(end, StopIteration):
                    return
                raise
            if len(running) > 1:
                yield running.pop(0).result()
    finally:
        worker.shutdown(cancel_futures=True)
