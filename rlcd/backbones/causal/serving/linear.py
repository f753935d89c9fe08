"""A decoder's weights as the fastest matrix products that their form and the device allow."""

from functools import cache, partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import linear

from rlcd.backbones.causal.quantised import FP8, dequantise, quantise
from rlcd.backbones.causal.serving.fp8 import fp8_product
from rlcd.backbones.dense import Linear, dense
from rlcd.backbones.device import cpu_has
from rlcd.backbones.fallback import agrees, samples


class Weights(Protocol):
    """Hands over each weight once, by its name in transformers' text model."""

    def tensor(self, name: str) -> Tensor | None:
        """Give a plain tensor, if the model has one of this name."""

    def linear(self, *names: str) -> Linear:
        """Give one product whose outputs are those of the named layers, side by side."""

    def experts(self, name: str) -> list[Linear]:
        """Give one product for each matrix of a stack."""


class TensorWeights:
    """Plain or quantised tensors. Each leaves the dict as it is used, so memory never doubles.

    `rounding` names the form that any of the products round their inputs to.
    """

    def __init__(self, tensors: dict[str, Tensor], dtype: torch.dtype) -> None:
        self._tensors, self._dtype = tensors, dtype
        self.rounding: str | None = None

    def tensor(self, name: str) -> Tensor | None:
        return self._tensors.pop(name, None)

    def linear(self, *names: str) -> Linear:
        def joined(suffix: str) -> Tensor | None:
            keys = [f"{name}.{suffix}" for name in names]
            present = keys[0] in self._tensors
            return torch.cat([self._tensors.pop(key) for key in keys]) if present else None

        weight = torch.cat([self._tensors.pop(f"{name}.weight") for name in names])
        return self._product(weight, joined("weight_scale"), joined("bias"))

    def experts(self, name: str) -> list[Linear]:
        stack, scales = self._tensors.pop(name), self.tensor(f"{name}_scale")
        return [
            self._product(weight, None if scales is None else scales[index], None)
            for index, weight in enumerate(stack)
        ]

    def _product(self, weight: Tensor, scale: Tensor | None, bias: Tensor | None) -> Linear:
        dtype = self._dtype
        bias = None if bias is None else bias.to(dtype)
        if scale is None:
            return dense(weight.to(dtype), bias)
        if weight.is_cpu and weight.dtype == torch.int8 and _has_integer_product():
            self.rounding = "int8"
            return partial(_integer_product, weight=weight.T, scale=scale.T.to(dtype), bias=bias)
        if weight.dtype == FP8 and (product := fp8_product(weight, scale, bias, dtype)):
            self.rounding = "fp8"
            return product
        return lambda x: linear(x, dequantise(weight, scale, dtype), bias)


class ModuleWeights:
    """A QLoRA model's own layers, so that it answers in the memory that it trained in."""

    def __init__(self, text: Any) -> None:
        self._text = text
        self._tensors = {name: value.data for name, value in text.named_parameters()}

    def tensor(self, name: str) -> Tensor | None:
        return self._tensors.get(name)

    def linear(self, *names: str) -> Linear:
        layers = [self._text.get_submodule(name) for name in names]
        return lambda x: torch.cat([layer(x) for layer in layers], -1)

    def experts(self, name: str) -> list[Linear]:
        return [partial(linear, weight=weight) for weight in self._tensors[name]]


@cache
def _has_integer_product() -> bool:
    def product(x: Tensor, weight: Tensor) -> Tensor:
        values, scale = quantise(weight, 8)
        return _integer_product(x, values.T, scale.T, None)

    inputs = samples("cpu", torch.float32, (5, 64), (48, 64))
    return cpu_has("avx512_vnni") and agrees("the int8 product", product, linear, inputs)


def _integer_product(x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    """Multiply in int8. Each token has its own scale, so that no question affects another."""
    step = x.abs().amax(-1, keepdim=True).clamp_(min=1e-6) / 126  # 127 may round up and overflow.
    out = torch._int_mm((x / step).round_().to(torch.int8), weight).to(x.dtype)
    out.mul_(step).mul_(scale)
    return out if bias is None else out.add_(bias)
