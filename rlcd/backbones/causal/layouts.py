"""How a pack's tokens meet in the training pass: eagerly, or in the lanes of a static size.

Tokens at the same place on paths that start alike have the same hidden states. Each such token is
computed once, and is only repeated for the layers' mixers.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from rlcd.backbones.causal.attention import BlockAttention, attend_batch
from rlcd.backbones.causal.delta_rule import Rule
from rlcd.backbones.causal.families import is_hybrid
from rlcd.backbones.causal.flash import FlashAttention
from rlcd.backbones.causal.recurrence import Recurrence, apply_rule, convolve
from rlcd.backbones.graphs import upload
from rlcd.backbones.lanes import Lanes, Tables, lay_out, padded, room_for
from rlcd.model.forest import Pack

_LEAST_SAVING = 0.03  # Repeating the tokens for each mixer costs about this much.
_FORGET = -20.0  # A log decay that leaves nothing of a state in fp32.


class Distinct(NamedTuple):
    """A pack's tokens that are `kept`, and the row among those that `stands_for` each token."""

    kept: np.ndarray
    stands_for: np.ndarray

    @classmethod
    def of(cls, pack: Pack) -> "Distinct":
        """Find the tokens to compute."""
        nodes: dict[tuple[int, int], int] = {}

        def walk(node: int, tokens: Any) -> list[int]:
            return [node := nodes.setdefault((node, token), len(nodes)) for token in tokens]

        rows: list[int] = []
        for tree in pack.trees:
            rows += walk(-1, tree.trunk)
            fork = rows[-1]
            for branch in tree.branches:
                rows += walk(fork, branch)
        if pack.bidirectional or len(nodes) > (1 - _LEAST_SAVING) * pack.size:
            return cls(np.arange(pack.size), np.arange(pack.size))
        return cls(np.unique(rows, return_index=True)[1], np.array(rows))

    def tables(self, pack: Pack) -> Tables:
        """Give the kept tokens, their positions, and the row at which each branch is read."""
        tokens, positions = pack.tokens[self.kept], pack.positions[self.kept]
        return {"tokens": tokens, "positions": positions, "reads": self.stands_for[pack.reads]}


class Layout(Protocol):
    """The tables of `Distinct.tables` on the device, and the two mixers over their tokens."""

    tables: Mapping[str, Tensor]

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend [tokens, heads, dim] over [tokens, key heads, dim]."""

    def recur(self, x: Tensor, taps: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        """Run linear attention's convolution and delta rule, and give [tokens, heads, dim]."""


class EagerLayout:
    """Suits any pack. Flash attention takes those with long trees, where `flash` allows it."""

    def __init__(
        self, pack: Pack, distinct: Distinct, config: Any, device: Any, flash: bool, rule: Rule
    ) -> None:
        tables = distinct.tables(pack) | distinct._asdict()
        self.tables: Mapping[str, Tensor] = {k: upload(v, device) for k, v in tables.items()}
        self._shared = len(distinct.kept) < pack.size
        self._attention: Callable[..., Tensor] = (blocks := BlockAttention(pack, device))
        if flash and blocks.large:  # Its tiles are far larger than a short row.
            self._attention = FlashAttention(pack, device)
        if is_hybrid(config):
            self._recurrence = Recurrence(pack, config, device, rule)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self._kept(self._attention(*map(self._repeated, (query, key, value))))

    def recur(self, x: Tensor, taps: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        x, decay, beta = map(self._repeated, (x, decay, beta))
        mixed, _ = self._recurrence.convolve(x, taps, None)
        return self._kept(self._recurrence.scan(mixed, decay, beta, None)[0])

    def _repeated(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.tables["stands_for"]) if self._shared else x

    def _kept(self, x: Tensor) -> Tensor:
        return x.index_select(0, self.tables["kept"]) if self._shared else x


class StaticLayout:
    """Each path from a root to a branch's end is a sequence in `Lanes`."""

    def __init__(self, tables: Mapping[str, Tensor], config: Any, dtype: Any, rule: Rule) -> None:
        self.tables, self._lanes, self._config, self._rule = tables, Lanes(tables), config, rule
        dtype = torch.float32 if self._lanes.seen.is_cpu else dtype
        self._mask = torch.zeros_like(self._lanes.seen, dtype=dtype)
        self._mask.masked_fill_(~self._lanes.seen, -torch.inf)

    @staticmethod
    def tables_of(pack: Pack, distinct: Distinct, config: Any) -> Tables | None:
        """Give a pack's tables, if some static size holds it."""
        runs = [distinct.stands_for[at : at + size] for at, size, _ in pack.trunks + pack.branches]
        trunks, branches = runs[: len(pack.trunks)], runs[len(pack.trunks) :]
        paths = [
            np.concatenate([trunks[branch.tree], rows])
            for branch, rows in zip(pack.branches, branches, strict=True)
        ]
        if (lanes := lay_out(paths, pack.positions[pack.sight.last[distinct.kept]])) is None:
            return None
        own, size = distinct.tables(pack), len(lanes["homes"])
        if is_hybrid(config):  # Row 0 of what the convolution reads is zeros.
            before = pack.history(config.linear_conv_kernel_dim - 1)[0][distinct.kept]
            own["before"] = np.where(before < 0, 0, distinct.stands_for[before.clip(0)] + 1)
        reads = padded(own.pop("reads"), room_for(len(paths), size))
        return lanes | {name: padded(table, size) for name, table in own.items()} | {"reads": reads}

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        lanes = self._lanes
        return lanes.gather(attend_batch(*map(lanes.spread, (query, key, value)), mask=self._mask))

    def recur(self, x: Tensor, taps: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        lanes, rows = self._lanes, torch.cat([torch.zeros_like(x[:1]), x])
        mixed = lanes.spread(convolve(x, rows, self.tables["before"], taps))
        decay = lanes.spread(decay).masked_fill(lanes.begins[..., None], _FORGET)
        out, _ = apply_rule(self._rule, self._config, mixed, decay, lanes.spread(beta), None)
        return lanes.gather(out)
