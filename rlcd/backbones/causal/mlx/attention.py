"""mlx-lm's attention layers over a forest, in blocks, so that no mask covers the whole pack."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from rlcd.model.forest import Pack, Span

_SMALL_SIZES = (16, 24, 32, 48, 64, 96, 128, 192)
_BLOCK_TOKENS = 512


class _Block(NamedTuple):
    """Queries [B, Q] of the pack, key slots [B, K], and which of those each query sees.

    A run of one trunk sees a plain range of slots, causally or whole. It needs no copy and no mask.
    """

    queries: mx.array
    keys: mx.array | slice
    mask: mx.array | str | None


class Attention:
    """Small trees go in batches of like size. Large ones go a run of tokens at a time."""

    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self._positions = mx.array(pack.positions, mx.int32)
        self._blocks = []
        rows = []
        for queries, keys in _divide(pack):
            rows.append(queries.ravel())
            if isinstance(keys, slice):
                whole = pack.sight.last[queries[0, 0]] + 1 == keys.stop
                self._blocks.append(_Block(mx.array(queries), keys, None if whole else "causal"))
            else:
                self._blocks.append(_masked(pack, queries, keys))
        self._order = mx.array(np.unique(np.concatenate(rows), return_index=True)[1])

    def __call__(
        self, layer: Any, x: mx.array, pasts: Sequence[mx.array | None]
    ) -> tuple[mx.array, mx.array]:
        """Run a layer on `x` [tokens, hidden], and give the pack's keys and values too.

        Those, and each tree's past, are [slots, 2, key heads, dim].
        """
        dim, gate = round(layer.scale**-2), None
        query, key, value = (
            project(x).reshape(len(x), -1, dim)
            for project in (layer.q_proj, layer.k_proj, layer.v_proj)
        )
        if query.shape[1] == 2 * getattr(layer, "num_attention_heads", 0):
            query, gate = query[:, ::2], query[:, 1::2]  # Qwen3.5 gates each head.
        if "q_norm" in layer:
            query, key = layer.q_norm(query), layer.k_norm(key)
        # Positions can only be given by the sequence, so each token stands as a sequence of one.
        query, key = (
            layer.rope(each[:, :, None], offset=self._positions).squeeze(2) for each in (query, key)
        )
        slots = self._with_pasts(mx.stack([key, value], 1), pasts)
        outs = [_attend(block, query, slots, layer.scale) for block in self._blocks]
        out = mx.concatenate(outs)[self._order]
        if gate is not None:
            out *= mx.sigmoid(gate)
        return layer.o_proj(out.flatten(1)), slots

    def _with_pasts(self, fresh: mx.array, pasts: Sequence[mx.array | None]) -> mx.array:
        parts, done = [], 0
        for span, past in zip(self.pack.spans, pasts, strict=True):
            if past is not None:
                parts += [fresh[done : span.start], past]
                done = span.start
        return mx.concatenate([*parts, fresh[done:]])


def _attend(block: _Block, query: mx.array, slots: mx.array, scale: float) -> mx.array:
    seen = slots[None, block.keys] if isinstance(block.keys, slice) else slots[block.keys]
    parts = query[block.queries], seen[:, :, 0], seen[:, :, 1]
    query, key, value = (each.swapaxes(1, 2) for each in parts)
    out = mx.fast.scaled_dot_product_attention(query, key, value, scale=scale, mask=block.mask)
    return out.swapaxes(1, 2).flatten(0, 1)


def _divide(pack: Pack) -> Iterator[tuple[np.ndarray, np.ndarray | slice]]:
    """Give each block's queries and key slots."""
    groups: dict[int, list[Span]] = defaultdict(list)
    _, _, starts, lasts = pack.sight
    for span in pack.spans:
        slots = span.end + span.shift - span.root
        if size := next((size for size in _SMALL_SIZES if slots <= size), None):
            groups[size].append(span)
            continue
        for low in range(span.start, span.fork, _BLOCK_TOKENS):
            high = min(low + _BLOCK_TOKENS, span.fork)
            yield np.arange(low, high)[None], slice(span.root, int(lasts[high - 1]) + 1)
        for low in range(span.fork, span.end, _BLOCK_TOKENS):
            high = min(low + _BLOCK_TOKENS, span.end)
            keys = np.r_[span.root : span.fork + span.shift, starts[low] : lasts[high - 1] + 1]
            yield np.arange(low, high)[None], keys[None]
    for spans in groups.values():
        start, _, end, root, shift = np.array(spans).T[..., None]
        # Short trees repeat their last query, and the mask hides the keys past their end.
        queries = np.minimum(start + np.arange((end - start).max()), end - 1)
        yield queries, root + np.arange((end + shift - root).max())


def _masked(pack: Pack, queries: np.ndarray, keys: np.ndarray) -> _Block:
    _, fork, start, last = (row[queries][..., None] for row in pack.sight)
    each = keys[:, None]
    seen = (each <= last) & ((each < fork) | (each >= start))
    # A masked key still meets a zero weight, so it must be one of this tree's: another tree's
    # infinity would turn the sum into NaN.
    own = np.minimum(keys, last[:, -1])
    return _Block(mx.array(queries), mx.array(own), mx.array(seen[:, None]))
