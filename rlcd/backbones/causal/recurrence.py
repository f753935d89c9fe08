"""Qwen3.5's linear attention over a forest.

These layers carry a running state and ignore masks. So each trunk runs first, and each of its
branches starts from a copy of the state that the trunk ended with.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from rlcd.backbones.causal.delta_rule import Rule, plain_rule
from rlcd.model.forest import Pack, Segment

_BATCH_TOKENS = 8192
_BATCH_LANES = 64


class _Lanes(NamedTuple):
    """Segments of like length side by side: rows [B, L], which of them are real, and trees [B]."""

    rows: Tensor
    real: Tensor
    trees: Tensor


class Recurrence:
    """The order in which a pack's tokens pass through a linear-attention layer."""

    def __init__(
        self, pack: Pack, config: Any, device: torch.device, rule: Rule = plain_rule
    ) -> None:
        self.config, self.trees, self._rule = config, len(pack.trees), rule
        width = config.linear_conv_kernel_dim - 1
        # Rows of [the pasts' last inputs; the pack's inputs].
        self._before, self._tails = (
            torch.from_numpy(np.where(rows < 0, -1 - rows, rows + self.trees * width)).to(device)
            for rows in pack.history(width)
        )
        self._order = np.empty(pack.size, np.int64)
        self._placed = 0
        self._trunks = self._group(pack.trunks, device)
        self._branches = self._group(pack.branches, device)
        self._unsort = torch.from_numpy(self._order).to(device)

    def convolve(self, x: Tensor, weight: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor]:
        """Run the causal convolution along each path, and give each trunk's last inputs too.

        `x` is [tokens, channels], `weight` [taps, channels] and `past` [trees, taps - 1, channels].
        """
        if past is None:
            past = x.new_zeros(*self._tails.shape, x.shape[1])
        rows = torch.cat([past.flatten(0, 1), x])
        return convolve(x, rows, self._before, weight), rows[self._tails]

    def scan(
        self, mixed: Tensor, decay: Tensor, beta: Tensor, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Apply the gated delta rule. Gives [tokens, heads, dim] and each trunk's final state."""
        config = self.config

        def run(lanes: _Lanes, states: Tensor) -> tuple[Tensor, Tensor]:
            rows = mixed.index_select(0, lanes.rows.flatten()).unflatten(0, lanes.rows.shape)
            # With no decay and no write, the filler after a segment leaves its state alone.
            fade, write = (each[lanes.rows] * lanes.real for each in (decay, beta))
            out, final = apply_rule(self._rule, config, rows, fade, write, states[lanes.trees])
            return out.flatten(0, 1), final

        dims = config.linear_key_head_dim, config.linear_value_head_dim
        shape = self.trees, config.linear_num_value_heads, *dims
        states = mixed.new_zeros(shape, dtype=torch.float32) if past is None else past
        outs = []
        for lanes in self._trunks:
            out, final = run(lanes, states)
            outs.append(out)
            states = states.index_copy(0, lanes.trees, final)
        outs += [run(lanes, states)[0] for lanes in self._branches]
        return torch.cat(outs).index_select(0, self._unsort), states

    def _group(self, segments: Sequence[Segment], device: torch.device) -> list[_Lanes]:
        groups: dict[int, list[Segment]] = defaultdict(list)
        for segment in segments:
            if segment.length:
                groups[max(6, (segment.length - 1).bit_length())].append(segment)
        result = []
        for bits, group in groups.items():
            count = min(_BATCH_LANES, max(1, _BATCH_TOKENS >> bits))
            for first in range(0, len(group), count):
                start, length, trees = np.array(group[first : first + count]).T
                steps = np.arange(length.max())
                real = steps < length[:, None]
                rows = start[:, None] + steps * real
                self._order[rows[real]] = self._placed + np.flatnonzero(real)
                self._placed += real.size
                tables = rows, real[..., None], trees
                result.append(_Lanes(*(torch.tensor(each, device=device) for each in tables)))
        return result


def gates(a: Tensor, b: Tensor, a_log: Tensor, dt_bias: Tensor) -> tuple[Tensor, Tensor]:
    """Give each token's log decay and write strength, both [tokens, heads]."""
    return -a_log.float().exp() * softplus(a.float() + dt_bias), b.sigmoid()


def convolve(x: Tensor, rows: Tensor, before: Tensor, weight: Tensor) -> Tensor:
    """Convolve each token with the `rows` that came `before` it, [tokens, taps - 1]."""
    taps = weight.float().contiguous()
    out = x * taps[-1]
    for tap, earlier in zip(taps, before.T, strict=False):
        out = torch.addcmul(out, rows.index_select(0, earlier), tap)
    return silu(out).to(x.dtype)


def apply_rule(
    rule: Rule, config: Any, mixed: Tensor, decay: Tensor, beta: Tensor, states: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Run a delta rule on lanes [B, L, channels] of queries, keys and values."""
    heads, key_heads = config.linear_num_value_heads, config.linear_num_key_heads
    keys = key_heads * config.linear_key_head_dim
    query, key, value = mixed.split([keys, keys, heads * config.linear_value_head_dim], -1)
    query, key = (each.unflatten(-1, (key_heads, -1)) for each in (query, key))
    with torch.autocast(mixed.device.type, enabled=False):
        return rule(query, key, value.unflatten(-1, (heads, -1)), decay, beta, states)
