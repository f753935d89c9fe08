"""The inference decoder: every supported family as one loop over fused projections."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import linear

from rlcd.backbones.causal.families import head_dim, layer_types
from rlcd.backbones.causal.serving.linear import Weights
from rlcd.backbones.dense import Linear
from rlcd.errors import ModelError
from rlcd.model.forest import Pack
from rlcd.model.prompt import MAX_PATH_TOKENS


@dataclass(frozen=True)
class Attention:
    """A full-attention mixer. `into` gives queries (each with its gate, if any), keys, values."""

    into: Linear
    out: Linear
    query_norm: Tensor | None
    key_norm: Tensor | None
    index: int


@dataclass(frozen=True)
class Delta:
    """A linear-attention mixer. `into` gives queries, keys and values, then z, b and a."""

    into: Linear
    out: Linear
    convolution: Tensor
    a_log: Tensor
    dt_bias: Tensor
    norm: Tensor
    index: int


@dataclass(frozen=True)
class Memory:
    """What the mixers read of the past and leave for the future, each by its `index`.

    `keys_values` is [layers, slots, 2, key heads, dim]. `states` is [layers, trees, heads, key dim,
    value dim], updated in place. `tails` is [layers, 2, trees, taps - 1, channels]: the last inputs
    of the convolution before and after each trunk.
    """

    keys_values: Tensor
    states: Tensor
    tails: Tensor

    def fill(self, value: float) -> None:
        """Overwrite everything."""
        for part in (self.keys_values, self.states, self.tails):
            part.fill_(value)


class Kernels(Protocol):
    """The steps between matrix products, for the pack that was last loaded."""

    tokens: Tensor
    reads: Tensor

    def load(self, pack: Pack) -> None:
        """Prepare for a pack."""

    def add_norm(self, x: Tensor, update: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Give `x + update`, and its RMS norm."""

    def feed_forward(self, x: Tensor, gate_up: Linear, down: Linear) -> Tensor:
        """Run a gated feed-forward block."""

    def attend(self, mixer: Attention, x: Tensor, memory: Memory) -> Tensor:
        """Mix the tokens that `mixer.into` gave."""

    def recur(self, mixer: Delta, x: Tensor, memory: Memory) -> Tensor:
        """Mix the tokens that `mixer.into` gave."""


@dataclass(frozen=True)
class _Layer:
    mixer_norm: Tensor
    mixer: Attention | Delta
    feed_norm: Tensor
    feed: Callable[[Kernels, Tensor], Tensor]


class Decoder:
    """A model's weights, arranged for inference."""

    def __init__(self, config: Any, weights: Weights, dtype: torch.dtype) -> None:
        self.config, self.dtype, self._weights = config, dtype, weights
        self.gated = config.model_type.startswith("qwen3_5")
        self.head_dim = head_dim(config)
        self.embedding = self._tensor("embed_tokens.weight").to(dtype)
        self.device = self.embedding.device
        self.cos, self.sin = (table.to(self.device) for table in _rotary_tables(config))
        self.kinds = layer_types(config)
        self.layers = [self._layer(number) for number in range(len(self.kinds))]
        self.final_norm = self._norm("norm")
        del self._weights

    def __call__(self, kernels: Kernels, memory: Memory) -> Tensor:
        """Give the final hidden state of each token in `kernels.reads`."""
        x, update = self.embedding.index_select(0, kernels.tokens), None
        for layer in self.layers:
            x, normed = kernels.add_norm(x, update, layer.mixer_norm)
            mixer = layer.mixer
            if isinstance(mixer, Attention):
                mixed = kernels.attend(mixer, mixer.into(normed), memory)
            else:
                mixed = kernels.recur(mixer, mixer.into(normed), memory)
            if layer is self.layers[-1]:  # From here on, nothing looks at the other tokens.
                x, mixed = x.index_select(0, kernels.reads), mixed.index_select(0, kernels.reads)
                if not len(x):
                    return x
            x, normed = kernels.add_norm(x, mixer.out(mixed), layer.feed_norm)
            update = layer.feed(kernels, normed)
        return kernels.add_norm(x, update, self.final_norm)[1]

    def allocate(self, slots: int, trees: int) -> Memory:
        """Make room for the keys and values of `slots` tokens and the states of `trees` trunks."""
        config, recurrent = self.config, self.kinds.count("linear_attention")
        states: tuple[int, ...] = (0, trees)
        tails: tuple[int, ...] = (0, 2, trees)
        if recurrent:
            heads, key_dim = config.linear_num_value_heads, config.linear_key_head_dim
            channels = 2 * config.linear_num_key_heads * key_dim
            channels += heads * config.linear_value_head_dim
            states = recurrent, trees, heads, key_dim, config.linear_value_head_dim
            tails = recurrent, 2, trees, config.linear_conv_kernel_dim - 1, channels
        shape = len(self.kinds) - recurrent, slots, 2, config.num_key_value_heads, self.head_dim
        new = self.embedding.new_empty
        return Memory(new(shape), new(states, dtype=torch.float32), new(tails))

    def _tensor(self, name: str) -> Tensor:
        if (tensor := self._weights.tensor(name)) is None:
            raise ModelError(f"The weight {name} is missing.")
        return tensor

    def _norm(self, name: str) -> Tensor:
        # Qwen3.5 stores most norms' weights less one.
        return self._tensor(f"{name}.weight").float() + self.gated

    def _layer(self, number: int) -> _Layer:
        name, kind = f"layers.{number}", self.kinds[number]
        build = self._delta if kind == "linear_attention" else self._attention
        return _Layer(
            self._norm(f"{name}.input_layernorm"),
            build(name, self.kinds[:number].count(kind)),
            self._norm(f"{name}.post_attention_layernorm"),
            self._feed(f"{name}.mlp"),
        )

    def _attention(self, layer: str, index: int) -> Attention:
        name, normed = f"{layer}.self_attn", self.config.model_type.startswith("qwen3")
        return Attention(
            self._weights.linear(f"{name}.q_proj", f"{name}.k_proj", f"{name}.v_proj"),
            self._weights.linear(f"{name}.o_proj"),
            self._norm(f"{name}.q_norm") if normed else None,
            self._norm(f"{name}.k_norm") if normed else None,
            index,
        )

    def _delta(self, layer: str, index: int) -> Delta:
        name = f"{layer}.linear_attn"
        return Delta(
            self._weights.linear(*(f"{name}.in_proj_{part}" for part in ("qkv", "z", "b", "a"))),
            self._weights.linear(f"{name}.out_proj"),
            self._tensor(f"{name}.conv1d.weight")[:, 0].T.float().contiguous(),
            self._tensor(f"{name}.A_log").float(),
            self._tensor(f"{name}.dt_bias").float(),
            self._tensor(f"{name}.norm.weight").float(),
            index,
        )

    def _feed(self, name: str) -> Callable[[Kernels, Tensor], Tensor]:
        weights, config = self._weights, self.config
        if (router := weights.tensor(f"{name}.gate.weight")) is None:
            return self._dense_feed(name)
        stacks = (weights.experts(f"{name}.experts.{part}_proj") for part in ("gate_up", "down"))
        experts = list(zip(*stacks, strict=True))

        def mixture(kernels: Kernels, x: Tensor) -> Tensor:
            scores = linear(x, router.to(x.dtype)).softmax(-1, dtype=torch.float32)
            shares, chosen = scores.topk(config.num_experts_per_tok)
            if getattr(config, "norm_topk_prob", True):  # Qwen3.5 has no such choice.
                shares /= shares.sum(-1, keepdim=True)
            order = chosen.flatten().argsort()
            counts = chosen.flatten().bincount(minlength=len(experts)).tolist()
            routed = zip(x[order // chosen.shape[1]].split(counts), experts, strict=True)
            out = torch.cat([kernels.feed_forward(rows, *e) for rows, e in routed if len(rows)])
            out = out[order.argsort()].unflatten(0, chosen.shape)
            return (out * shares[..., None].to(x.dtype)).sum(1)

        if (gate := weights.tensor(f"{name}.shared_expert_gate.weight")) is None:
            return mixture
        shared = self._dense_feed(f"{name}.shared_expert")
        return lambda kernels, x: torch.addcmul(
            mixture(kernels, x), shared(kernels, x), linear(x, gate.to(x.dtype)).sigmoid()
        )

    def _dense_feed(self, name: str) -> Callable[[Kernels, Tensor], Tensor]:
        gate_up = self._weights.linear(f"{name}.gate_proj", f"{name}.up_proj")
        down = self._weights.linear(f"{name}.down_proj")
        return lambda kernels, x: kernels.feed_forward(x, gate_up, down)


def _rotary_tables(config: Any) -> tuple[Tensor, Tensor]:
    """Give the cosines and sines [positions, rotated dims / 2] in fp32."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    rope = config.rope_parameters
    if rope["rope_type"] == "default":
        width = int(head_dim(config) * rope.get("partial_rotary_factor", 1.0))
        frequencies, gain = 1 / rope["rope_theta"] ** (torch.arange(0, width, 2) / width), 1.0
    else:
        frequencies, gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    angles = torch.outer(torch.arange(MAX_PATH_TOKENS, dtype=torch.float32), frequencies)
    return angles.cos() * gain, angles.sin() * gain
