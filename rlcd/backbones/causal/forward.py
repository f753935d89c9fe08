"""A forest's way through transformers' own layers, which is how a model trains."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from rlcd.backbones.causal.attention import BlockAttention
from rlcd.backbones.causal.delta_rule import plain_rule, training_rule
from rlcd.backbones.causal.families import head_dim, is_hybrid
from rlcd.backbones.causal.flash import FlashAttention, has_flash
from rlcd.backbones.causal.layers import text_model
from rlcd.backbones.causal.recurrence import Recurrence, forest_forward
from rlcd.model.forest import Pack


class Forest:
    """How one pack passes through a model's layers: `fused` where a kernel passes its check."""

    def __init__(
        self, pack: Pack, config: Any, device: torch.device, dtype: torch.dtype, fused: bool
    ) -> None:
        flash = fused and has_flash(device, dtype, head_dim(config))
        kind = FlashAttention if flash else BlockAttention
        self.attention = torch.compiler.disable(kind(pack, device).__call__)
        if is_hybrid(config):
            dims = config.linear_key_head_dim, config.linear_value_head_dim
            sizes = device, dtype, config.linear_num_value_heads, *dims
            rule = training_rule(*sizes) if fused else plain_rule
            self.recurrence = Recurrence(pack, config, device, rule)


def _forest_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, forest: Forest, **_: Any
) -> tuple[Tensor, None]:
    return forest.attention(*(x[0].transpose(0, 1) for x in (query, key, value)))[None], None


AttentionInterface.register("rlcd_forest", _forest_attention)


def plant_forest(model: Any) -> None:
    """Make a model take forests from now on, in place of plain sequences."""
    text = text_model(model)
    text.config._attn_implementation = "rlcd_forest"
    for layer in text.layers:
        if hasattr(layer, "linear_attn"):
            layer.linear_attn.forward = MethodType(forest_forward, layer.linear_attn)


def checkpoint_layers(model: Any) -> None:
    """Keep only each layer's input for the backward pass, and compute the rest again."""
    text = text_model(model)
    # transformers 5.27 renamed this.
    enable = getattr(text, "activation_checkpointing_enable", text.gradient_checkpointing_enable)
    enable({"use_reentrant": False})


def forest_hidden(
    model: Any, pack: Pack, dtype: torch.dtype, depth: float | None = None, fused: bool = True
) -> tuple[Tensor, Tensor | None]:
    """Give [branches, hidden] from one pass of a planted model that computes in `dtype`.

    With a `depth`, also give [tokens, hidden] after that share of the layers.
    """
    text = text_model(model)
    tokens, positions, reads = (
        torch.from_numpy(row).to(text.device) for row in (pack.tokens, pack.positions, pack.reads)
    )
    output = text(
        input_ids=tokens[None],
        position_ids=positions[None],
        use_cache=False,
        output_hidden_states=depth is not None,
        forest=Forest(pack, text.config, text.device, dtype, fused),
    )
    inner = None if depth is None else output.hidden_states[round(depth * len(text.layers))][0]
    return output.last_hidden_state[0, reads], inner
