"""The gated delta rule over a batch of sequences: in plain torch, or flash-linear-attention's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from rlcd.backbones.fallback import agrees, samples

Rule = Callable[..., tuple[Tensor, Tensor]]
_CHUNK = 64


def plain_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    """Give the outputs [B, L, heads, dim] and the final states [B, heads, key dim, dim].

    `g` and `beta` are [B, L, heads]. `serving/fused/delta.py` explains the method and the names.
    """
    _batch, length, heads, dim = value.shape
    size = min(_CHUNK, length)

    def chunked(x: Tensor) -> Tensor:
        x = x.float().transpose(1, 2).repeat_interleave(heads // x.shape[2], 1)
        return pad(x, (0, 0, 0, -length % size)).unflatten(2, (-1, size))

    q, k = (x * (x.square().sum(-1, True) + 1e-6).rsqrt() for x in map(chunked, (query, key)))
    q, decay, write = (
        q * q.shape[-1] ** -0.5,
        chunked(g[..., None]).cumsum(3),
        chunked(beta[..., None]),
    )
    later = torch.ones(size, size, dtype=torch.bool, device=k.device).triu(1)
    between = (decay - decay.mT).masked_fill(later, -torch.inf).exp()
    sides = torch.cat([chunked(value), k * decay.exp()], -1) * write
    system = k @ k.mT * (write * between)
    solved = torch.linalg.solve_triangular(system, sides, upper=False, unitriangular=True)
    whole = decay[..., -1:, :]
    parts = solved, q * decay.exp(), q @ k.mT * between, k * (whole - decay).exp(), whole.exp()

    state, outs = initial_state, []
    if state is None:
        state = k.new_zeros(len(k), heads, k.shape[-1], dim)
    for u_w, queries, scores, keys, fade in zip(*(x.unbind(2) for x in parts), strict=True):
        corrections = u_w[..., :dim] - u_w[..., dim:] @ state
        outs.append(queries @ state + scores @ corrections)
        state = state * fade + keys.mT @ corrections
    return torch.cat(outs, 2)[:, :, :length].transpose(1, 2).to(value.dtype), state


@cache
def training_rule(
    device: torch.device, dtype: torch.dtype, heads: int, key_dim: int, dim: int
) -> Rule:
    """Give flash-linear-attention's rule if it is installed and right here, in both directions."""
    if dtype == torch.float32 or not _has_fla(device):  # Its products keep only 10 bits.
        return plain_rule

    def run(rule: Rule, q: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, s: Tensor) -> Tensor:
        out, state = rule(q, k, v, logsigmoid(a.float() + 3), b.sigmoid(), s.float())
        return torch.cat([out.flatten(), state.flatten() / key_dim])  # Neither drowns the other.

    rows = 2, 2 * _CHUNK + 9, heads
    shapes = (*rows, key_dim), (*rows, key_dim), (*rows, dim), rows, rows, (2, heads, key_dim, dim)
    both = partial(run, _fla_rule), partial(run, plain_rule)
    right = agrees("flash-linear-attention", *both, samples(device, dtype, *shapes), backward=True)
    return _fla_rule if right else plain_rule


@contextmanager
def without_fla(device: torch.device) -> Iterator[None]:
    """Keep transformers from using flash-linear-attention, which a plain pass is there to check."""
    if not _has_fla(device):
        yield
        return
    from transformers.models.qwen3_5 import modeling_qwen3_5
    from transformers.models.qwen3_5_moe import modeling_qwen3_5_moe

    modules = modeling_qwen3_5, modeling_qwen3_5_moe
    own = {module: module.torch_chunk_gated_delta_rule for module in modules}
    try:
        for module in modules:
            vars(module)["torch_chunk_gated_delta_rule"] = plain_rule
        yield
    finally:
        for module, rule in own.items():
            vars(module)["torch_chunk_gated_delta_rule"] = rule


def _has_fla(device: torch.device) -> bool:
    return device.type == "cuda" and find_spec("fla") is not None


def _fla_rule(
    query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor | None
) -> tuple[Tensor, Tensor]:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    groups = value.shape[2] // key.shape[2]
    return chunk_gated_delta_rule(
        *(query.repeat_interleave(groups, 2), key.repeat_interleave(groups, 2), value.contiguous()),
        g=g,
        beta=beta,
        initial_state=initial_state,
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
