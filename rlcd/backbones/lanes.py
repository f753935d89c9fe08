"""A static layout for training: sequences end to end in a few lanes of one width.

A pack's tables then take one of a few shapes, so a GPU can replay its pass from a recorded graph.
The lanes are as narrow as the longest sequence allows, which keeps attention cheap for short rows.
"""

import heapq
import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

Tables = dict[str, np.ndarray]

# A larger pack keeps a GPU busy without a graph.
SIZES = (
    64,
    128,
    192,
    256,
    384,
    *(step << bits for bits in (7, 8, 9) for step in (4, 5, 6, 7)),
    4096,
)
_WIDTHS = (64, 256, 512, 1024)
_SLOTS_A_TOKEN = (1.5, 3, 6)  # Lanes have gaps, and sequences that share tokens each hold them.


def lay_out(sequences: Sequence[np.ndarray], reach: np.ndarray) -> Tables | None:
    """Give the tables for `Lanes`, or None if no static size holds the sequences.

    A sequence lists its tokens' rows. `reach` has, by row, the last position that a token sees.
    """
    lengths = np.array([len(each) for each in sequences])
    size = next((each for each in SIZES if each >= len(reach)), None)
    width = next((each for each in _WIDTHS if each >= lengths.max()), None)
    if not (size and width):
        return None
    for count in (math.ceil(share * size / width) for share in _SLOTS_A_TOKEN):
        if (starts := _fill(lengths, count, width)) is not None:
            break
    else:
        return None
    # Padding sees only itself. It is spread over the rows, or its zero gradients would queue.
    every = np.arange(count * width)
    slots, first, last, homes = every % size, every % width, every % width, np.arange(size)
    rows = np.concatenate(sequences)
    used = np.arange(len(rows)) + (starts - lengths.cumsum() + lengths).repeat(lengths)
    slots[used], homes[rows] = rows, used
    first[used] = (starts % width).repeat(lengths)
    last[used] = first[used] + reach[rows]
    lanes = {"slots": slots, "first": first, "last": last}
    return {name: table.reshape(count, width) for name, table in lanes.items()} | {"homes": homes}


def padded(table: np.ndarray, size: int, value: int = 0) -> np.ndarray:
    """Lengthen a table to `size` rows."""
    out = np.full((size, *table.shape[1:]), value, np.int64)
    out[: len(table)] = table
    return out


def room_for(count: int, size: int) -> int:
    """Give the static length of a table of `count` results, in a pack of `size` tokens."""
    return size // 8 if count <= size // 8 else 1 << (count - 1).bit_length()


class Lanes:
    """Moves tokens into lanes and back. `seen` [lanes, 1, width, width] is attention's mask."""

    def __init__(self, tables: Mapping[str, Tensor]) -> None:
        self._slots, self._homes = tables["slots"], tables["homes"]
        first, last = tables["first"], tables["last"]
        columns = torch.arange(first.shape[1], device=first.device)
        self.begins = first == columns
        self.seen = ((columns >= first[..., None]) & (columns <= last[..., None]))[:, None]

    def spread(self, x: Tensor) -> Tensor:
        """Give [lanes, width, ...] from [tokens, ...]."""
        return x.index_select(0, self._slots.flatten()).unflatten(0, self._slots.shape)

    def gather(self, x: Tensor) -> Tensor:
        """Give [tokens, ...] from [lanes, width, ...]."""
        return x.flatten(0, 1).index_select(0, self._homes)


def _fill(lengths: np.ndarray, count: int, width: int) -> np.ndarray | None:
    """Give each sequence's first slot. The longest go first, each into the emptiest lane."""
    starts, loads = np.empty_like(lengths), [(0, lane) for lane in range(count)]
    for number in np.argsort(-lengths, kind="stable").tolist():
        load, lane = loads[0]
        if (end := load + int(lengths[number])) > width:
            return None
        starts[number] = lane * width + load
        heapq.heapreplace(loads, (end, lane))
    return starts
