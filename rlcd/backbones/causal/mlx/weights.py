"""A merged transformers model in the layout that mlx-lm loads. Only quantising needs MLX."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_NAME

from rlcd.backbones.causal.families import head_dim, is_hybrid, is_mixture, layer_types
from rlcd.backbones.causal.layers import plain_hidden, text_model
from rlcd.errors import ModelError
from rlcd.model.forest import Tree


def write_mlx(model: Any, path: Path, bits: int | None, probes: Sequence[Tree]) -> np.ndarray:
    """Write the configuration and the weights, in the model's own precision or in 8 or 4 `bits`.

    Gives the probes' hidden states [branches, hidden] from plain passes over the written weights.
    These are in fp32, so that they can check a load in any precision. The model is not changed.
    """
    if bits and not find_spec("mlx_lm"):
        raise ModelError(
            f"{bits}-bit MLX weights are made by MLX, which is not installed. "
            'Export without quantising, or in the rlcd folder run: pip install ".[mlx]"'
        )
    config, tensors = mlx_config(model.config), mlx_tensors(model)
    if not bits:
        save_file(tensors, path / SAFE_WEIGHTS_NAME, {"format": "mlx"})
        _write_config(path, config)
        return _hidden_in_fp32(model, probes)

    from rlcd.backbones.causal.mlx import layers

    quantization = layers.write_quantised(config, tensors, path, bits)
    _write_config(path, config | {"quantization": quantization})
    return layers.plain_hidden(layers.read_layers(path, "fp32"), probes)


def mlx_config(config: Any) -> dict[str, Any]:
    """Spell a configuration so that both mlx-lm and transformers read it."""
    fields = json.loads(config.to_json_string(use_diff=False))
    for name in ("_name_or_path", "architectures", "quantization_config"):
        fields.pop(name, None)
    fields["head_dim"] = head_dim(config)
    if is_mixture(config):
        fields["num_experts"] = config.num_experts
    if is_hybrid(config):
        fields["full_attention_interval"] = layer_types(config).index("full_attention") + 1
        return {"model_type": config.model_type.removesuffix("_text"), "text_config": fields}
    rope = config.rope_parameters
    return fields | {"rope_theta": rope["rope_theta"], "rope_scaling": rope}


def mlx_tensors(model: Any) -> dict[str, Tensor]:
    """Give the weights under the names that mlx-lm expects, on the CPU."""
    tensors = {}
    for name, tensor in model.state_dict().items():
        block, _, part = name.partition(".experts.")
        if part:  # transformers joins each expert's gate and up projections.
            names = ["gate_proj", "up_proj"] if part == "gate_up_proj" else [part]
            for each, piece in zip(names, tensor.chunk(len(names), 1), strict=True):
                tensors[f"{block}.switch_mlp.{each}.weight"] = piece
        elif name != "lm_head.weight" or not model.config.tie_word_embeddings:
            tensors[name] = tensor
    return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}


def _write_config(path: Path, config: dict[str, Any]) -> None:
    (path / "config.json").write_text(json.dumps(config, indent=1) + "\n", encoding="utf-8")


@torch.no_grad()
def _hidden_in_fp32(model: Any, probes: Sequence[Tree]) -> np.ndarray:
    """Widen one layer at a time, as a large model in fp32 may not fit in memory."""
    text = text_model(model)
    narrow = {weight: weight.data for weight in text.parameters()}

    def widen(module: Any, *_: Any) -> None:
        for weight in module.parameters():
            weight.data = weight.data.float()

    def restore(module: Any, *_: Any) -> None:
        for weight in module.parameters():
            weight.data = narrow[weight]

    with ExitStack() as hooks:
        for module in (text.embed_tokens, *text.layers, text.norm):
            hooks.enter_context(module.register_forward_pre_hook(widen))
            hooks.enter_context(module.register_forward_hook(restore, always_call=True))
        return plain_hidden(model, probes).cpu().numpy()
