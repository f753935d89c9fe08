"""Notices and progress bars. Both go to standard error, which leaves standard output for data."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
_WHOLE: ContextVar[tqdm | None] = ContextVar("whole", default=None)
_TIME_LEFT = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"


def say(message: str) -> None:
    """Print a notice without breaking a bar."""
    tqdm.write(message, file=sys.stderr)


def bar(title: str | None, total: int | None, unit: str = "rows", **options: Any) -> tqdm:
    """Start a bar with the time left. It stays hidden for quick work, or without a title."""
    interval = 0.2 if sys.stderr.isatty() else 20.0
    return tqdm(
        desc=title,
        total=total,
        unit=f" {unit}",
        disable=title is None,
        delay=2.0,
        mininterval=interval,
        maxinterval=2 * interval,
        **{"smoothing": 0.05} | options,
    )


@contextmanager
def whole(work: float) -> Iterator[None]:
    """Show one bar for all the stages of a command. Their work is counted in tokens answered."""
    with bar("Loading", round(work), bar_format=_TIME_LEFT, smoothing=0) as meter:
        token = _WHOLE.set(meter)
        try:
            yield
            meter.set_description_str("Done", refresh=False)
            meter.n = meter.total
        finally:
            _WHOLE.reset(token)


def advance(title: str | None, work: float, **figures: str) -> None:
    """Count some work as done, if there is a bar for the whole command."""
    if (meter := _WHOLE.get()) is not None:
        meter.set_description_str(title or meter.desc, refresh=False)
        meter.set_postfix(figures, refresh=False)
        meter.total = max(meter.total, meter.n + work)
        meter.update(work)


def skip(work: float) -> None:
    """Take work that needs no doing off the whole command's."""
    if (meter := _WHOLE.get()) is not None:
        meter.total = max(meter.n, meter.total - work)


def track(title: str | None, rows: Iterable[T], count: int, work: Callable[[], int]) -> Iterator[T]:
    """Give rows under their own bar, or else under the whole command's, as `work()` grows."""
    done = work()
    for row in bar(title if _WHOLE.get() is None else None, count, iterable=rows):
        before, done = done, work()
        advance(title, done - before)
        yield row
