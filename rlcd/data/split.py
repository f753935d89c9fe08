"""The split into training, calibration and test rows, by a stable hash of the state."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from rlcd.schema.examples import Example, state_hash


@dataclass(frozen=True)
class Split:
    """Calibration rows fit temperatures and pick read-outs. Test rows only measure and certify."""

    train: list[Example]
    calibration: list[Example]
    test: list[Example]


def default_holdout(rows: int) -> float:
    """Hold out a share that falls as data grows: 28% of 800 rows, 8% of 10,000."""
    return min(0.3, 8 / math.sqrt(rows))


def split(examples: Sequence[Example], holdout: float, trained: Container[int] = ()) -> Split:
    """Hold out about a share of the states, but none in `trained` and no class's only rows."""
    hashes = [state_hash(example.state) for example in examples]
    rows = list(zip(hashes, examples, strict=True))
    held = {h for h in hashes if h < holdout * 2**64}
    # A small audit sample is the only evidence among biased reports, so it is held out first.
    audited = {h for h, row in rows if any(each.audited for each in row.feedback.values())}
    held |= {h for h in audited if h < holdout * len(rows) / len(audited) * 2**64}
    held = {h for h in held if h not in trained}
    seen = {each for h, example in rows if h not in held for each in _classes(example)}
    for h, example in rows:
        if h in held and not seen.issuperset(_classes(example)):
            held.remove(h)
            seen.update(_classes(example))
    return Split(
        train=[example for h, example in rows if h not in held],
        calibration=[example for h, example in rows if h in held and h % 2],
        test=[example for h, example in rows if h in held and not h % 2],
    )


def halve(examples: Sequence[Example]) -> Split:
    """Divide rows that no weights saw, keeping each state on the side that `split` gives it."""
    odd = [state_hash(example.state) % 2 for example in examples]
    return Split(
        train=[],
        calibration=[example for example, side in zip(examples, odd, strict=True) if side],
        test=[example for example, side in zip(examples, odd, strict=True) if not side],
    )


def _classes(example: Example) -> Iterator[tuple[str, int]]:
    return ((name, label.index(max(label))) for name, label in example.labels.items() if any(label))
