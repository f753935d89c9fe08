"""Rounding tokens to FP8, in one pass over memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from rlcd.backbones.causal.quantised import FP8, FP8_MOST, LEAST_PEAK


@triton.jit
def _round_row(
    x: tensor,
    out: tensor,
    scales: tensor,
    MOST: constexpr,
    LEAST: constexpr,
    WIDTH: constexpr,
    BLOCK: constexpr,
) -> None:
    columns = tl.arange(0, BLOCK)
    real, at = columns < WIDTH, tl.program_id(0) * WIDTH + columns
    row = tl.load(x + at, real, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(row)), LEAST) / MOST
    tl.store(scales + tl.program_id(0), scale)
    tl.store(out + at, (row / scale).to(out.dtype.element_ty), real)


def round_tokens(x: Tensor) -> tuple[Tensor, Tensor]:
    """Give what `quantise(x, "fp8")` gives for [tokens, width], with one kernel in place of six."""
    count, width = x.shape
    out, scales = x.new_empty(x.shape, dtype=FP8), x.new_empty(count, 1, dtype=torch.float32)
    sizes = FP8_MOST, LEAST_PEAK, width, triton.next_power_of_2(width)
    _round_row[(count,)](x.contiguous(), out, scales, *sizes, num_warps=8)
    return out, scales
