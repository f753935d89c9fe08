"""Launching the Triton kernels.

A pack reaches them only as the contents of fixed tables, never as a shape or an argument. So one
recorded graph serves every pack of its size.
"""

import math

import numpy as np
import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from rlcd.backbones.causal.families import is_hybrid
from rlcd.backbones.causal.serving.decoder import Attention, Decoder, Delta, Memory
from rlcd.backbones.causal.serving.fused import attention, delta, pointwise
from rlcd.backbones.causal.serving.static import Capacity
from rlcd.backbones.dense import Linear
from rlcd.model.forest import Pack, Segment, Sight

_ROWS = 16


class TritonKernels:
    """Runs packs of exactly `capacity.tokens` tokens, and at most its branches and trees."""

    def __init__(self, decoder: Decoder, capacity: Capacity) -> None:
        self._decoder, self._config = decoder, decoder.config
        tokens, branches, trees = capacity
        sizes = dict.fromkeys(("tokens", "positions", "slot", *Sight._fields), tokens)
        sizes["reads"] = branches
        if is_hybrid(self._config):
            self._width = self._config.linear_conv_kernel_dim - 1
            self._levels = chunk_levels(
                self._config.linear_key_head_dim, self._config.linear_value_head_dim
            )
            self._chunk = 1 << self._levels
            sizes |= {"before": tokens * self._width, "tails": trees * self._width}
            sizes |= {"trunks": 4 * trees, "branches": 4 * branches}
            sizes["chunks"] = 2 * (tokens // self._chunk + trees + branches)
        # Each table starts on 16 bytes, or Triton would compile once for each alignment.
        starts = np.cumsum([0, *(4 * cdiv(size, 4) for size in sizes.values())]).tolist()
        self._places = {k: slice(at, at + sizes[k]) for k, at in zip(sizes, starts, strict=False)}
        self._buffer = torch.zeros(starts[-1], dtype=torch.int32, device=decoder.device)
        self._tables = {name: self._buffer[place] for name, place in self._places.items()}
        self.tokens, self.reads = self._tables["tokens"], self._tables["reads"]
        # Only data-centre cards have the shared memory for wide tiles and deep pipelines.
        device = decoder.device
        self._roomy = device.type == "cuda" and not torch.version.hip
        self._roomy = self._roomy and torch.cuda.get_device_capability(device)[0] in (9, 10)

    def load(self, pack: Pack) -> None:
        tables = {"tokens": pack.tokens, "positions": pack.positions, "reads": pack.reads}
        tables |= pack.sight._asdict() | {"slot": pack.own_slots}
        if is_hybrid(self._config):
            tables["before"], tables["tails"] = pack.history(self._width)
            chunks: list[tuple[int, int]] = []
            tables["trunks"] = _cut_into_chunks(pack.trunks, self._chunk, chunks)
            tables["branches"] = _cut_into_chunks(pack.branches, self._chunk, chunks)
            tables["chunks"] = np.array(chunks)
        host = np.zeros(len(self._buffer), np.int32)
        for name, table in tables.items():
            host[self._places[name]][: table.size] = table.ravel()
        self._buffer.copy_(torch.from_numpy(host))

    def add_norm(self, x: Tensor, update: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
        out, width = torch.empty_like(x), x.shape[1]
        sizes = self._config.rms_norm_eps, width, next_power_of_2(width)
        pointwise.add_norm[(len(x),)](x, update, weight, out, *sizes, num_warps=8)
        return x, out

    def feed_forward(self, x: Tensor, gate_up: Linear, down: Linear) -> Tensor:
        both = gate_up(x)
        width = both.shape[1] // 2
        out = both.new_empty(len(x), width)
        pointwise.gate[len(x), cdiv(width, 1024)](both, out, width, 1024)
        return down(out)

    def attend(self, mixer: Attention, x: Tensor, memory: Memory) -> Tensor:
        decoder, tables, count = self._decoder, self._tables, len(x)
        heads, key_heads = self._config.num_attention_heads, self._config.num_key_value_heads
        dim, store = decoder.head_dim, memory.keys_values[mixer.index]
        out = x.new_empty(count, heads * dim)
        attention.rotate[cdiv(count, _ROWS), heads + key_heads](
            *(x, out, store, mixer.query_norm, mixer.key_norm, decoder.cos, decoder.sin),
            *(tables["positions"], tables["slot"], count, self._config.rms_norm_eps),
            *(heads, key_heads, dim, decoder.cos.shape[1], int(decoder.gated), _ROWS),
        )
        rows = 128 if self._roomy and count > 512 else 64
        keys = 64 if self._roomy or dim <= 64 else 32
        attention.attend[heads, cdiv(count, rows)](
            *(x, out, store, *(tables[name] for name in Sight._fields), count),
            *(dim**-0.5 / math.log(2), heads, key_heads, dim, decoder.gated, rows, keys),
            num_warps=rows // 16,
            num_stages=(3 if dim <= 128 else 2) if self._roomy else (2 if dim <= 128 else 1),
        )
        return out

    def recur(self, mixer: Delta, x: Tensor, memory: Memory) -> Tensor:
        config, tables, (count, stride) = self._config, self._tables, x.shape
        heads, key_dim, dim = len(mixer.a_log), config.linear_key_head_dim, len(mixer.norm)
        taps, channels = mixer.convolution.shape
        past, tails = memory.tails[mixer.index]
        mixed, block = x.new_empty(count, channels), min(128, math.gcd(key_dim, dim))
        delta.convolve[cdiv(count, _ROWS), channels // block](
            *(x, past, mixer.convolution, tables["before"], mixed, count),
            *(stride, channels, taps, _ROWS, block),
        )
        delta.keep_tails[len(tables["tails"]), cdiv(channels, 2048)](
            x, past, tables["tails"], tails, stride, channels, 2048
        )
        chunks = len(tables["chunks"]) // 2
        parts = x.new_empty(count, heads, 3 * key_dim + dim + self._chunk)
        fades = x.new_empty(chunks, heads, dtype=torch.float32)
        delta.prepare[chunks, heads](
            *(
                mixed,
                x[:, -2 * heads :],
                mixer.a_log,
                mixer.dt_bias,
                tables["chunks"],
                parts,
                fades,
            ),
            *(stride, heads, config.linear_num_key_heads, key_dim, dim, self._levels),
        )
        out, block = x.new_empty(count, heads * dim), min(32, dim)
        for kind in ("trunks", "branches"):
            if segments := len(tables[kind]) // 4:
                delta.scan[dim // block, heads, segments](
                    *(parts, fades, tables[kind], memory.states[mixer.index], out),
                    *(heads, key_dim, dim, self._levels, block, kind == "trunks"),
                    num_stages=3 if self._roomy and kind == "trunks" else 1,
                )
        pointwise.gated_norm[cdiv(count, _ROWS), heads](
            out, x[:, channels:], mixer.norm, count, config.rms_norm_eps, stride, heads, dim, _ROWS
        )
        return out


def chunk_levels(key_dim: int, dim: int) -> int:
    """Give the base-2 logarithm of the tokens in a chunk of the delta rule.

    From 64 rows, Hopper multiplies with its warp-group instructions. For narrow heads, the ptxas
    12.8 in Triton 3.6 builds their operands' addresses from the wrong register.
    """
    return 6 if min(key_dim, dim) >= 128 else 5


def _cut_into_chunks(
    segments: list[Segment], size: int, chunks: list[tuple[int, int]]
) -> np.ndarray:
    """Add each segment's chunks to the list, and give the segments with their first chunks."""
    rows = []
    for start, length, tree in segments:
        rows.append((start, length, tree, len(chunks)))
        chunks += [(start + at, min(size, length - at)) for at in range(0, length, size)]
    return np.array(rows, np.int64)
