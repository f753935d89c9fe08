"""Starting without the garbage collector, which would take an eighth of the time.

torch and transformers make very many objects as they are imported. Nearly all of them last,
and the collector would look through them again and again.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect nothing meanwhile, and then count what was made as old, which is seldom looked at."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            if not gc.get_freeze_count():  # What the program itself froze must stay so.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
