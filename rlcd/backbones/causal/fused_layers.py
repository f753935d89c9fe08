"""Layers that compute what transformers and peft compute, in fewer passes over memory.

Outside its matrix products, a training step is bound by the traffic of its activations.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, silu

from rlcd.backbones.fallback import agrees, samples


class Projection:
    """Linear layers that read one input, with their adapters, as one layer.

    With `join`, their frozen weights become parts of a single matrix, in no more memory.
    """

    def __init__(self, parts: Sequence[Any], join: bool) -> None:
        self._adapters = [part for part in parts if hasattr(part, "lora_A")]
        self._bases = bases = [getattr(part, "base_layer", part) for part in parts]
        self.sizes = [base.out_features for base in bases]
        self.in_place = type(bases[0]) is torch.nn.Linear  # bitsandbytes gives a fixed view.
        self._joined: list[Tensor] = []
        for name in ("weight", "bias") if join and len(bases) > 1 else ():
            if (own := [getattr(base, name) for base in bases])[0] is not None:
                self._joined.append(torch.cat([each.data for each in own]))
                for each, view in zip(own, self._joined[-1].split(self.sizes), strict=True):
                    each.data = view

    def __call__(self, x: Tensor) -> Tensor:
        """Give their outputs side by side, from [tokens, inputs]."""
        out = linear(x, *self._joined) if self._joined else _cat([f(x) for f in self._bases], 1)
        if not self._adapters:
            return out
        down = _cat([each.lora_A["default"].weight for each in self._adapters], 0)
        ups = [each.lora_B["default"].weight for each in self._adapters]
        up = (torch.block_diag(*ups) if ups[1:] else ups[0]).to(out.dtype)
        add = out.addmm_ if self.in_place else out.addmm
        return add(linear(x, down).to(out.dtype), up.T, alpha=self._adapters[0].scaling["default"])


def _cat(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if parts[1:] else parts[0]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn [tokens, heads, dim] by [tokens, 1, turned dims]. `sin`'s first half is negated."""
    if (width := cos.shape[-1]) < x.shape[-1]:
        turned, rest = x.split([width, x.shape[-1] - width], -1)
        return torch.cat([rotate(turned, cos, sin), rest], -1)
    return torch.addcmul(x * cos, x.roll(width // 2, -1), sin)


def gated(gate: Tensor, up: Tensor) -> Tensor:
    """Give `silu(gate) * up`."""
    plain = torch.compiler.is_compiling() or not _has_gate()
    return silu(gate) * up if plain else _Gate.apply(gate, up)


def norm(layer: Any, x: Tensor) -> Tensor:
    """Apply one of transformers' RMS norms."""
    # Qwen3.5's norms, whose epsilon is called `eps`, store their weights less one.
    centred = hasattr(layer, "eps")
    weight = (layer.weight.float() + 1 if centred else layer.weight).to(x.dtype)
    epsilon = layer.eps if centred else layer.variance_epsilon
    if x.is_cpu and not (weight.requires_grad or torch.compiler.is_compiling()):
        return _FrozenNorm.apply(x, weight, epsilon)
    with torch.autocast(x.device.type, enabled=False):
        return rms_norm(x, weight.shape, weight, epsilon)


@cache
def _has_gate() -> bool:
    inputs = samples("cpu", torch.float32, (4, 8), (4, 8))
    return agrees("the fused gate", _Gate.apply, lambda x, up: silu(x) * up, inputs, backward=True)


class _FrozenNorm(torch.autograd.Function):
    """torch's RMS norm is fused on GPUs alone. On a CPU it would keep three fp32 copies of `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        scale = (length.square() / x.shape[-1] + epsilon).rsqrt().to(x.dtype)
        unit = x * scale
        ctx.save_for_backward(unit, scale, weight)
        return unit * weight

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        unit, scale, weight = ctx.saved_tensors
        grad = grads[0] * weight
        return (
            grad.addcmul_(unit, (grad * unit).mean(-1, keepdim=True), value=-1).mul_(scale),
            None,
            None,
        )


class _Gate(torch.autograd.Function):
    """`silu(gate) * up`, keeping only its two inputs."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ctx.saved_tensors
        through = grads[0] * up
        torch.ops.aten.silu_backward.grad_input(through, gate, grad_input=through)
        return through, silu(gate).mul_(grads[0])
