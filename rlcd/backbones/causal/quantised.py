"""The 8-bit, FP8 and 4-bit weights of an export for torch.

A quantised matrix `x.weight` is stored as integers, beside its scales in `x.weight_scale`. In 8
bits there is one scale for a row. In 4 bits there is one for each 32 inputs, and a byte holds two
values, each offset by 8: an input from the first half of the row in its low bits, and the matching
input from the second half in its high bits. FP8 is stored as 8 bits are, but in torch's
`float8_e4m3fn`, and that type alone tells the two apart.
"""

import torch
from torch import Tensor

GROUP = 32
FP8, FP8_MOST = torch.float8_e4m3fn, 448.0
LEAST_PEAK = 1e-12  # A row of zeros still gets a scale to divide by.


def quantise(weight: Tensor, bits: int | str) -> tuple[Tensor, Tensor]:
    """Give the values and the scales of a matrix [..., outputs, inputs], for 4, 8 or "fp8"."""
    if bits != 4:
        peak = weight.abs().amax(-1, keepdim=True).float().clamp(min=LEAST_PEAK)
        scale = peak / (FP8_MOST if bits == "fp8" else 127)
        values = weight / scale
        return values.to(FP8) if bits == "fp8" else values.round().to(torch.int8), scale
    groups = weight.float().unflatten(-1, (-1, GROUP))
    # The largest value maps to -8, which uses all 16 levels whatever its sign.
    scale = (groups.gather(-1, groups.abs().argmax(-1, keepdim=True)) / -8).half()
    levels = (groups / scale.float()).nan_to_num(0).round().clamp(-8, 7) + 8
    low, high = levels.flatten(-2).to(torch.uint8).chunk(2, -1)
    return low | high << 4, scale.squeeze(-1)


def dequantise(values: Tensor, scale: Tensor, dtype: torch.dtype) -> Tensor:
    """Give the matrix that `quantise` approximated."""
    if values.dtype != torch.uint8:
        return (values.float() * scale).to(dtype)
    levels = torch.cat([values & 15, values >> 4], -1).to(dtype) - 8
    return (levels.unflatten(-1, (-1, GROUP)) * scale[..., None].to(dtype)).flatten(-2)
