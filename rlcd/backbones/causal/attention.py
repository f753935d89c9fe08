"""Forest attention in plain torch, block by block, so that no mask covers the whole pack."""

from collections import defaultdict
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlcd.backbones.device import sdpa
from rlcd.model.forest import Pack, Span

_SMALL_SIZES = (16, 24, 32, 48, 64, 96, 128, 192)
_BRANCH_TOKENS = 512
_KEPT_KEYS = 4096


class Block:
    """Queries [B, Q] of the pack and the key slots [B, K] that they may see."""

    def __init__(
        self, pack: Pack, queries: np.ndarray, keys: np.ndarray, device: torch.device
    ) -> None:
        self.queries = torch.from_numpy(queries).to(device)
        self._slots = torch.from_numpy(keys).to(device)
        # A masked key still meets a zero weight, so it must be one of this tree's: another tree's
        # infinity would turn the sum into NaN.
        self.keys = self._slots.minimum(
            torch.from_numpy(pack.sight.last[queries[:, -1:]]).to(device)
        )
        self._sight = torch.from_numpy(np.stack([row[queries] for row in pack.sight])).to(device)
        self._masks: dict[torch.dtype, Tensor] = {}

    def mask(self, dtype: torch.dtype) -> Tensor:
        """Give the additive mask [B, 1, Q, K]. Layers share it, unless it is too large to keep."""
        if dtype in self._masks:
            return self._masks[dtype]
        root, fork, start, last = self._sight[..., None]
        keys = self._slots[:, None]
        seen = (keys >= root) & (keys <= last) & ((keys < fork) | (keys >= start))
        mask = torch.where(seen, 0.0, -torch.inf).to(dtype)[:, None]
        if self.keys.shape[1] <= _KEPT_KEYS:
            self._masks[dtype] = mask
        return mask

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Give [B * Q, heads, dim] from the whole pack's queries, keys and values."""

        def take(source: Tensor, index: Tensor) -> Tensor:
            return source.index_select(0, index.flatten()).unflatten(0, index.shape)

        parts = take(query, self.queries), take(key, self.keys), take(value, self.keys)
        return attend_batch(*parts, mask=self.mask(_working_dtype(query))).flatten(0, 1)


def _working_dtype(like: Tensor) -> torch.dtype:
    # The CPU's attention kernel is no faster in bf16, and its backward pass is far slower.
    return torch.float32 if like.is_cpu and like.element_size() < 4 else like.dtype


def attend_batch(
    query: Tensor, key: Tensor, value: Tensor, *, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """Attend over [B, tokens, heads, dim]."""
    if not query.is_cpu:  # The memory-efficient GPU kernel takes no grouped heads.
        key, value = (x.repeat_interleave(query.shape[2] // x.shape[2], 2) for x in (key, value))
    q, k, v = (x.transpose(1, 2).to(_working_dtype(value)) for x in (query, key, value))
    out = sdpa(q, k, v, attn_mask=mask, is_causal=causal, enable_gqa=query.is_cpu)
    return out.transpose(1, 2).to(value.dtype)


class BlockAttention:
    """Small trees go in batches of like size. Large ones go one by one, a run of tokens at a time.

    Memory grows linearly with a state's length, in the backward pass too.
    """

    def __init__(self, pack: Pack, device: torch.device) -> None:
        self.pack, self.device = pack, device
        self.large: list[Span] = []
        groups: dict[int, list[Span]] = defaultdict(list)
        for span in pack.spans:
            slots = span.end + span.shift - span.root
            size = next((size for size in _SMALL_SIZES if slots <= size), None)
            (groups[size] if size else self.large).append(span)
        self.small = [self._batch(spans) for spans in groups.values()]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend [tokens, heads, dim] over [slots, key heads, dim]."""
        outs = [block.attend(query, key, value) for block in self.small]
        outs += self.attend_large(query, key, value)
        return (torch.cat(outs) if len(outs) > 1 else outs[0]).index_select(0, self._order)

    def attend_large(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Give the outputs for the large trees' tokens, in order."""
        outs = []
        for span, blocks in zip(self.large, self._large_blocks, strict=True):
            if span.root == span.start + span.shift:
                slots = slice(span.root, span.fork + span.shift)
                trunk = query[None, span.start : span.fork], key[None, slots], value[None, slots]
                causal = self.pack.sight.last[span.start] == span.root
                outs.append(attend_batch(*trunk, causal=bool(causal))[0])
            for block in blocks:
                if torch.is_grad_enabled() and block.keys.shape[1] > _KEPT_KEYS:
                    outs.append(checkpoint(block.attend, query, key, value, use_reentrant=False))
                else:
                    outs.append(block.attend(query, key, value))
        return outs

    def _batch(self, spans: list[Span]) -> Block:
        start, _, end, root, shift = np.array(spans).T[..., None]
        # Short trees repeat their last query, and the mask hides the keys past their end.
        queries = np.minimum(start + np.arange((end - start).max()), end - 1)
        keys = root + np.arange((end + shift - root).max())
        return Block(self.pack, queries, keys, self.device)

    @cached_property
    def _large_blocks(self) -> list[list[Block]]:
        sight, result = self.pack.sight, []
        for span in self.large:
            blocks = []
            first = span.fork if span.root == span.start + span.shift else span.start
            for low in range(first, span.end, _BRANCH_TOKENS):
                high = min(low + _BRANCH_TOKENS, span.end)
                shared = sight.fork[high - 1]
                own = np.arange(max(shared, sight.start[low]), sight.last[high - 1] + 1)
                keys = np.concatenate([np.arange(span.root, shared), own])
                blocks.append(Block(self.pack, np.arange(low, high)[None], keys[None], self.device))
            result.append(blocks)
        return result

    @cached_property
    def _order(self) -> Tensor:
        """For each token, a row of the joined outputs that holds its result."""
        rows = [block.queries.flatten().cpu().numpy() for block in self.small]
        joined = np.concatenate(rows + [np.arange(span.start, span.end) for span in self.large])
        return torch.from_numpy(np.unique(joined, return_index=True)[1]).to(self.device)
