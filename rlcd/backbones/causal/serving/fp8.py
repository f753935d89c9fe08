"""Matrix products in FP8, on the cards that have them."""

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec

import torch
from torch import Tensor
from torch.nn.functional import linear

from rlcd.backbones.causal.quantised import dequantise, quantise
from rlcd.backbones.dense import Linear
from rlcd.backbones.fallback import agrees, samples

Rounding = Callable[[Tensor], tuple[Tensor, Tensor]]
_ALIGNMENT = 16


def fp8_product(
    weight: Tensor, scale: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Linear | None:
    """Give `x @ (weight * scale).T + bias` in FP8, or None if the device or the shape forbids."""
    if any(size % _ALIGNMENT for size in weight.shape):
        return None
    rounding = _checked_rounding(weight.device) if _has_fp8(weight.device, dtype) else None
    return _product(rounding, weight, scale, bias) if rounding else None


def _has_fp8(device: torch.device, dtype: torch.dtype) -> bool:
    """Scales by the row need Ada or newer, and give bf16. Most AMD cards have another FP8."""
    nvidia = device.type == "cuda" and not torch.version.hip
    return nvidia and dtype == torch.bfloat16 and torch.cuda.get_device_capability(device) >= (8, 9)


@cache
def _checked_rounding(device: torch.device) -> Rounding | None:
    """Give the fastest way to round tokens with which the product is right, if there is any."""
    ways: dict[str, Rounding] = {"the FP8 product": partial(quantise, bits="fp8")}
    if device.type == "cuda" and find_spec("triton"):
        from rlcd.backbones.causal.serving.fused.rounding import round_tokens

        ways = {"the fused FP8 product": round_tokens} | ways

    def fast(rounding: Rounding, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            return _product(rounding, *quantise(weight, "fp8"), bias)(x)

    def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        x, weight = (dequantise(*quantise(each, "fp8"), bias.dtype) for each in (x, weight))
        return linear(x, weight, bias)

    inputs = samples(device, torch.bfloat16, (37, 320), (272, 320), (272,))
    right = (way for name, way in ways.items() if agrees(name, partial(fast, way), plain, inputs))
    return next(right, None)


def _product(rounding: Rounding, weight: Tensor, scale: Tensor, bias: Tensor | None) -> Linear:
    """Each token has its own scale, so that no question affects another."""
    columns, by_column = weight.T, scale.view(1, -1)

    def product(x: Tensor) -> Tensor:
        rows, by_row = rounding(x)
        return torch._scaled_mm(
            rows, columns, by_row, by_column, bias, out_dtype=x.dtype, use_fast_accum=True
        )

    return product
