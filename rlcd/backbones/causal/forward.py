"""The training pass of every family, over the weights in transformers' own modules.

Keeping the modules lets peft, bitsandbytes, DDP and FSDP work as usual.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from rlcd.backbones.causal.fused_layers import Projection, gated, norm, rotate
from rlcd.backbones.causal.layers import text_model
from rlcd.backbones.causal.layouts import Layout
from rlcd.backbones.causal.recurrence import gates


class Stack:
    """A model's layers, which take forests from now on in place of plain sequences.

    `join` suits frozen weights that are neither quantised nor sharded. With `checkpointing`, only
    each layer's input is kept for the backward pass. The lowest `frozen` layers do not learn.
    """

    def __init__(self, model: Any, join: bool = False, checkpointing: bool = False) -> None:
        self.text = text_model(model)
        self._layers = [_Layer(each, join) for each in self.text.layers]
        for module, layer in zip(self.text.layers, self._layers, strict=True):
            kept = partial(checkpoint, layer, use_reentrant=False)
            module.forward = kept if checkpointing else layer
        learn = [any(p.requires_grad for p in each.parameters()) for each in self.text.layers]
        self.frozen = learn.index(True) if any(learn) else 0

    def lower(self, layout: Layout) -> Tensor:
        """Give [tokens, hidden] above the frozen layers."""
        x = self.text.embed_tokens(layout.tables["tokens"])
        rotary = self._rotary(x, layout) if self.frozen else ()
        for layer in self.text.layers[: self.frozen]:
            x = layer(x, layout, *rotary)
        return x

    def upper(self, x: Tensor, layout: Layout, depth: float | None = None) -> Tensor:
        """Go on from `lower` to each branch's last hidden state.

        With a `depth`, these are followed by every token's, that far up the layers that learn.
        """
        (*layers, last), rotary = self.text.layers[self.frozen :], self._rotary(x, layout)
        inner = None if depth is None else min(round(depth * (len(layers) + 1)), len(layers))
        below = x
        for number, layer in enumerate(layers, 1):
            x = layer(x, layout, *rotary)
            below = x if number == inner else below
        hidden = norm(self.text.norm, last(x, layout, *rotary, layout.tables["reads"]))
        return hidden if depth is None else torch.cat([hidden, below])

    def compile(self, on: bool) -> None:
        """Have torch.compile fuse what lies between the mixers, in passes that need gradients."""
        for layer in self._layers[self.frozen :]:
            layer.compiled = on
            for each in vars(layer).values():
                if isinstance(each, Projection):
                    each.in_place = False  # A product that is kept may not change.

    def _rotary(self, x: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        cos, sin = self.text.rotary_emb(x, layout.tables["positions"][None])
        low, high = sin.chunk(2, -1)
        return cos[0, :, None], torch.cat([-low, high], -1)[0, :, None]


class _Layer:
    """A layer in two halves, on either side of the mixer. Each half takes the tokens one by one."""

    def __init__(self, module: Any, join: bool) -> None:
        def joined(owner: Any, *names: str) -> Projection:
            return Projection([getattr(owner, name) for name in names], join)

        self.module, self.compiled = module, False
        self.recurrent = hasattr(module, "linear_attn")
        self.mixer = module.linear_attn if self.recurrent else module.self_attn
        if self.recurrent:
            self.into = joined(self.mixer, *(f"in_proj_{each}" for each in ("qkv", "z", "a", "b")))
        else:
            self.into = joined(self.mixer, "q_proj", "k_proj", "v_proj")
        self.out = joined(self.mixer, "out_proj" if self.recurrent else "o_proj")
        self.dense = hasattr(module.mlp, "up_proj")
        if self.dense:
            self.gate_up = joined(module.mlp, "gate_proj", "up_proj")
            self.down = joined(module.mlp, "down_proj")

    def __call__(
        self, x: Tensor, layout: Layout, cos: Tensor, sin: Tensor, reads: Tensor | None = None
    ) -> Tensor:
        """With `reads`, nothing is computed past the mixer for the other tokens."""
        before, after = (_compiled if self.compiled and torch.is_grad_enabled() else _plain)()
        gate, *parts = before(self, x, cos, sin)
        mixed = (layout.recur if self.recurrent else layout.attend)(*parts)
        if reads is not None:
            x, mixed = x.index_select(0, reads), mixed.index_select(0, reads)
            gate = None if gate is None else gate.index_select(0, reads)
        return after(self, x, mixed, gate)


def _before_mixer(layer: _Layer, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Any, ...]:
    """Give the gate on the mixer's output, if it has one, and then the mixer's inputs."""
    mixer = layer.mixer
    parts = layer.into(norm(layer.module.input_layernorm, x)).split(layer.into.sizes, -1)
    if layer.recurrent:
        mixed, gate, a, b = parts
        return gate, mixed, mixer.conv1d.weight[:, 0].T, *gates(a, b, mixer.A_log, mixer.dt_bias)
    query, gate = parts[0].unflatten(1, (mixer.config.num_attention_heads, -1)), None
    key, value = (each.unflatten(1, (-1, mixer.head_dim)) for each in parts[1:])
    if query.shape[-1] > mixer.head_dim:  # Qwen3.5
        query, gate = query.chunk(2, -1)
    if hasattr(mixer, "q_norm"):
        query, key = norm(mixer.q_norm, query), norm(mixer.k_norm, key)
    return gate, rotate(query, cos, sin), rotate(key, cos, sin), value


def _after_mixer(layer: _Layer, x: Tensor, mixed: Tensor, gate: Tensor | None) -> Tensor:
    if gate is not None and layer.recurrent:
        mixed = layer.mixer.norm(mixed, gate.unflatten(1, mixed.shape[1:]))
    elif gate is not None:
        mixed = mixed * gate.sigmoid()
    x = x + layer.out(mixed.flatten(1))
    normed = norm(layer.module.post_attention_layernorm, x)
    if layer.dense:
        return x + layer.down(gated(*layer.gate_up(normed).chunk(2, -1)))
    return x + layer.module.mlp(normed[None])[0]


def _plain() -> list[Callable[..., Any]]:
    return [_before_mixer, _after_mixer]


@cache
def _compiled() -> list[Callable[..., Any]]:
    """All layers share this code. It keeps only its products, and redoes norms and gates."""
    products = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    context = partial(create_selective_checkpoint_contexts, products)

    def before(*inputs: Any) -> Any:
        return checkpoint(_before_mixer, *inputs, use_reentrant=False, context_fn=context)

    def after(*inputs: Any) -> Any:
        return checkpoint(_after_mixer, *inputs, use_reentrant=False, context_fn=context)

    return [torch.compile(half, dynamic=True) for half in (before, after)]
