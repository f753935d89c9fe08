"""Forest attention for large trees on a CPU, where torch's masked kernel wastes the most."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlcd.backbones.causal.attention import Block, BlockAttention
from rlcd.backbones.fallback import agrees, samples
from rlcd.model.forest import Pack

_QUERY_TOKENS = 192


class _Run(NamedTuple):
    """Some of a tree's queries. All see its first `shared` keys, and `mask` covers its `own`.

    The mask has a row for each query's heads of one group: [queries * heads, own keys].
    """

    rows: slice
    shared: int
    own: slice
    mask: Tensor


class CpuAttention(BlockAttention):
    """Takes a run of queries at a time, with the heads that share keys as one tall matrix."""

    def __init__(self, pack: Pack, group: int, dtype: torch.dtype) -> None:
        super().__init__(pack, torch.device("cpu"))
        self._group, self._dtype = group, dtype

    def attend_large(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        fused = query.dtype != torch.bfloat16 and _has_fused_kernel()
        outs, attend = [], _in_two_parts if fused else _by_products
        for span, runs in zip(self.large, self._runs, strict=True):
            slots = slice(span.root, span.end + span.shift)
            # Moving all keys alike changes no softmax, and smaller scores lose less to rounding.
            centre = key[span.root : span.fork + span.shift][:16].mean(0)
            keys = (key[slots] - centre).transpose(0, 1).contiguous()
            values = value[slots].transpose(0, 1).contiguous()
            queries = query[span.start : span.end] * query.shape[2] ** -0.5
            queries = queries.unflatten(1, (len(keys), -1)).transpose(0, 1).contiguous()
            out = torch.empty_like(queries)
            for run in runs:
                attend(queries[:, run.rows], keys, values, run, out[:, run.rows])
            outs.append(out.transpose(0, 1).flatten(1, 2))
        return outs

    @cached_property
    def _runs(self) -> list[list[_Run]]:
        sight, result = self.pack.sight, []
        for span in self.large:
            runs = []
            for low in range(span.start, span.end, _QUERY_TOKENS):
                high = min(low + _QUERY_TOKENS, span.end)
                first, last = int(sight.start[low]), int(sight.last[high - 1]) + 1
                tables = np.arange(low, high)[None], np.arange(first, last)[None]
                mask = Block(self.pack, *tables, self.device).mask(self._dtype)[0, 0]
                mask = mask.repeat_interleave(self._group, 0)
                shared = min(int(sight.fork[low]), first) - span.root
                rows = slice(low - span.start, high - span.start)
                runs.append(_Run(rows, shared, slice(first - span.root, last - span.root), mask))
            result.append(runs)
        return result


@cache
def _has_fused_kernel() -> bool:
    run = _Run(slice(3), 7, slice(9, 12), torch.full((3, 3), -torch.inf).triu(1))

    def through(attend: Callable[..., None], queries: Tensor, *rest: Tensor) -> Tensor:
        attend(queries, *rest, run, out := torch.empty_like(queries))
        return out

    inputs = samples("cpu", torch.float32, (2, 3, 1, 16), (2, 12, 16), (2, 12, 16))
    both = partial(through, _in_two_parts), partial(through, _by_products)
    return agrees("the CPU's attention kernel", *both, inputs)


def _by_products(queries: Tensor, keys: Tensor, values: Tensor, run: _Run, out: Tensor) -> None:
    """Plain products use a CPU's bf16 units, which the fused kernel leaves idle without AMX."""
    _, shared, own, mask = run
    for head in range(len(keys)):
        seen_keys, seen_values = (
            x[: own.stop] if shared == own.start else torch.cat([x[:shared], x[own]])
            for x in (keys[head], values[head])
        )
        scores = queries[head].flatten(0, 1) @ seen_keys.T
        scores[:, shared:] += mask
        torch.softmax(scores, -1, out=scores)
        torch.mm(scores, seen_values, out=out[head].flatten(0, 1))


def _in_two_parts(queries: Tensor, keys: Tensor, values: Tensor, run: _Run, out: Tensor) -> None:
    """The fused kernel is fastest with no mask, so the shared keys go apart from the rest."""

    def attend(seen: slice, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        parts = queries.flatten(1, 2)[None], keys[None, :, seen], values[None, :, seen]
        return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            *parts, attn_mask=mask, scale=1.0
        )

    result, weight = attend(run.own, run.mask)
    if run.shared:
        common, common_weight = attend(slice(run.shared), None)
        result.lerp_(common, (common_weight - weight).sigmoid()[..., None])
    out.copy_(result[0].unflatten(1, out.shape[1:3]))
