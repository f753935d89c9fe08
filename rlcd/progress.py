"""Notices and progress bars. Both go to standard error, which leaves standard output for data."""

import sys
from typing import Any

from tqdm import tqdm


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
        smoothing=0.05,
        **options,
    )
