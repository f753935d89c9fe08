"""Trying a fast way before relying on it, and saying so when a plain one must take its place.

Fused kernels and torch's private operators change between releases and differ between devices.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rlcd.progress import say

FALLBACKS: list[str] = []
"""The notice of each fallback that this process has needed."""


def passes(name: str, error: Callable[[], float], limit: float, instead: str) -> bool:
    """Say whether a fast way runs, and is within `limit` of a plain one by its relative `error`."""
    try:
        if (found := error()) <= limit:
            return True
        problem = f"off by {found:.1%}, where {limit:.1%} is allowed"
    except Exception as failure:  # Compilers and drivers raise errors of every kind.
        problem = f"{type(failure).__name__}: {failure}".splitlines()[0]
    FALLBACKS.append(f"The check of {name} failed ({problem}). {instead}")
    say(FALLBACKS[-1])
    return False


def agrees(
    name: str,
    fast: Callable[..., Any],
    plain: Callable[..., Any],
    inputs: Sequence[Any],
    backward: bool = False,
) -> bool:
    """Say whether two functions give the same tensor, and with `backward` the same gradients."""
    import torch

    def results(function: Callable[..., Any]) -> list[torch.Tensor]:
        own = [x.clone().requires_grad_(backward) for x in inputs]
        out = function(*own)
        return [out, *(torch.autograd.grad(out, own, noise(out)) if backward else ())]

    def noise(like: torch.Tensor) -> torch.Tensor:
        return samples(like.device, like.dtype, like.shape)[0]

    def error() -> float:
        pairs = zip(results(fast), results(plain), strict=True)
        errors = [(a.float() - b.float()).norm() / b.float().norm() for a, b in pairs]
        return torch.stack(errors).max().item()

    kind = inputs[0].device.type
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast(kind, enabled=False):
        # One operator loses about a hundredth to rounding in 16 bits. A broken one loses far more.
        return passes(name, error, 0.05, "Using plain torch, which is slower.")


def step_error(fast: Callable[[], Any], plain: Callable[[], Any], weights: Sequence[Any]) -> float:
    """Give the relative error of a pass's output or of all its weights' gradients, if larger."""
    import torch

    def results(function: Callable[[], Any]) -> list[torch.Tensor]:
        out = function()
        pull = samples(out.device, out.dtype, out.shape)[0] / 64  # Larger ones overflow in fp16.
        gradients = torch.autograd.grad(out, weights, pull)
        return [out.detach().float(), torch.cat([each.flatten() for each in gradients])]

    pairs = zip(results(plain), results(fast), strict=True)
    return torch.stack([(got - right).norm() / right.norm() for right, got in pairs]).max().item()


def samples(device: Any, dtype: Any, *shapes: Sequence[int]) -> list[Any]:
    """Give random tensors, without disturbing the generator that a run has seeded."""
    import torch

    generator = torch.Generator().manual_seed(0)
    return [torch.randn(tuple(shape), generator=generator).to(device, dtype) for shape in shapes]
