"""The decoder's kernels in plain torch, for CPUs, MPS and cards that Triton does not serve."""

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from rlcd.backbones.causal.attention import BlockAttention
from rlcd.backbones.causal.families import is_hybrid
from rlcd.backbones.causal.recurrence import Recurrence, gates
from rlcd.backbones.causal.serving.cpu_attention import CpuAttention
from rlcd.backbones.causal.serving.decoder import Attention, Decoder, Delta, Memory
from rlcd.backbones.dense import Linear
from rlcd.model.forest import Pack

_FEED_TOKENS = 512


class TorchKernels:
    """Runs a pack of any shape."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._config = decoder, decoder.config

    def load(self, pack: Pack) -> None:
        decoder = self._decoder
        rows = pack.tokens, pack.reads, pack.positions, pack.own_slots
        self.tokens, self.reads, positions, self._slots = (
            torch.from_numpy(row).to(decoder.device) for row in rows
        )
        cos, sin = (
            table[positions, None].to(decoder.dtype) for table in (decoder.cos, decoder.sin)
        )
        self._cos, self._sin = torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)
        group = self._config.num_attention_heads // self._config.num_key_value_heads
        self._attention = (
            CpuAttention(pack, group, decoder.dtype)
            if decoder.device.type == "cpu" and decoder.dtype != torch.float16
            else BlockAttention(pack, decoder.device)
        )
        self._trees = len(pack.trees)
        if is_hybrid(self._config):
            self._recurrence = Recurrence(pack, self._config, decoder.device)

    def add_norm(self, x: Tensor, update: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
        x = x if update is None else update.add_(x)
        return x, self._norm(x, weight)

    def feed_forward(self, x: Tensor, gate_up: Linear, down: Linear) -> Tensor:
        def feed(rows: Tensor) -> Tensor:
            gate, up = gate_up(rows).chunk(2, -1)
            return down(silu(gate).mul_(up))

        if not x.is_cpu or len(x) < 2 * _FEED_TOKENS:
            return feed(x)
        # A few rows at a time, the wide middle stays in the processor's cache.
        return torch.cat([feed(rows) for rows in x.chunk(len(x) // _FEED_TOKENS)])

    def attend(self, mixer: Attention, x: Tensor, memory: Memory) -> Tensor:
        key_heads = self._config.num_key_value_heads
        heads = x.unflatten(1, (-1, self._decoder.head_dim))
        query, key = heads[:, : -2 * key_heads], heads[:, -2 * key_heads : -key_heads]
        if self._decoder.gated:
            query, gate = query[:, 0::2], query[:, 1::2]
        if mixer.query_norm is not None and mixer.key_norm is not None:
            query.copy_(self._norm(query, mixer.query_norm))
            key.copy_(self._norm(key, mixer.key_norm))
        for part in (query, key) if self._decoder.gated else (heads[:, :-key_heads],):
            rotated = part[..., : self._cos.shape[-1]]
            partners = rotated.roll(rotated.shape[-1] // 2, -1)
            rotated.mul_(self._cos).addcmul_(partners, self._sin)
        store = memory.keys_values[mixer.index]
        store.index_copy_(0, self._slots, heads[:, -2 * key_heads :].unflatten(1, (2, -1)))
        out = self._attention(query, store[:, 0], store[:, 1])
        return (out.mul_(gate.sigmoid()) if self._decoder.gated else out).flatten(1)

    def recur(self, mixer: Delta, x: Tensor, memory: Memory) -> Tensor:
        heads = len(mixer.a_log)
        sizes = [mixer.convolution.shape[1], heads * len(mixer.norm), heads, heads]
        mixed, z, b, a = x.split(sizes, 1)
        tails = memory.tails[mixer.index, :, : self._trees]
        states = memory.states[mixer.index, : self._trees]
        mixed, tails[1] = self._recurrence.convolve(mixed, mixer.convolution, tails[0])
        decay, beta = gates(a, b, mixer.a_log, mixer.dt_bias)
        out, states[:] = self._recurrence.scan(mixed, decay, beta, states)
        return self._norm(out, mixer.norm).flatten(1).mul_(silu(z))

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return rms_norm(x, weight.shape, weight.to(x.dtype), self._config.rms_norm_eps)
