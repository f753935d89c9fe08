"""mlx-lm's own models: built from a folder or from torch's tensors, quantised, and run plainly."""

import json
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from mlx_lm.models import llama, qwen2, qwen3, qwen3_5, qwen3_5_moe, qwen3_moe
from mlx_lm.models.rope_utils import initialize_rope
from transformers.utils import SAFE_WEIGHTS_NAME

from rlcd.backbones.causal.mlx.cpu import on_cpu, suit_cpu
from rlcd.errors import ModelError
from rlcd.model.forest import Tree

DTYPES = {"bf16": mx.bfloat16, "fp16": mx.float16, "fp32": mx.float32}
_FAMILIES = {
    "llama": llama,
    "qwen2": qwen2,
    "qwen3": qwen3,
    "qwen3_moe": qwen3_moe,
    "qwen3_5": qwen3_5,
    "qwen3_5_moe": qwen3_5_moe,
}
_GROUP_SIZE = 64


def read_layers(path: Path, precision: str) -> Any:
    """Load a written model's stack of layers, whole or not at all."""
    try:
        config = json.loads((path / "config.json").read_bytes())
        return _layers(_build(config, mx.load(str(path / SAFE_WEIGHTS_NAME)), DTYPES[precision]))
    except (OSError, RuntimeError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: cannot load the weights: {_brief(error)}") from None


def convert_layers(config: dict[str, Any], tensors: dict[str, Any], precision: str) -> Any:
    """Make a stack of layers from torch's tensors. `tensors` is emptied, to free them early."""
    return _layers(_convert(config, tensors, DTYPES[precision]))


def write_quantised(
    config: dict[str, Any], tensors: dict[str, Any], path: Path, bits: int
) -> dict[str, int]:
    """Write torch's tensors in `bits`, and give the settings that the configuration must hold."""

    def suits(name: str, module: Any) -> bool:
        # Rounding here would send tokens to other experts.
        router = name.endswith(("mlp.gate", "shared_expert_gate"))
        able = hasattr(module, "to_quantized") and module.weight.shape[-1] % _GROUP_SIZE == 0
        return able and not router

    model = _convert(config, tensors, None)
    nn.quantize(model, _GROUP_SIZE, bits, class_predicate=suits)
    model.save_weights(str(path / SAFE_WEIGHTS_NAME))
    return {"group_size": _GROUP_SIZE, "bits": bits}


def plain_hidden(text: Any, trees: Sequence[Tree]) -> np.ndarray:
    """Give [branches, hidden] from one ordinary mlx-lm pass per branch."""

    def last(path: list[int], seen: np.ndarray | None) -> mx.array:
        if seen is None:
            return text(mx.array([path]))[0, -1]
        x = text.embed_tokens(mx.array([path]))  # Its models take no mask, but their layers do.
        for layer in text.layers:
            x = layer(x, None if "linear_attn" in layer else mx.array(seen))
        return text.norm(x)[0, -1]

    states = (last(*path) for tree in trees for path in tree.paths())
    return np.stack([np.array(state.astype(mx.float32)) for state in states])


def _convert(config: dict[str, Any], tensors: dict[str, Any], dtype: mx.Dtype | None) -> Any:
    weights = {}
    while tensors:
        name, tensor = tensors.popitem()
        kind = getattr(mx, str(tensor.dtype).removeprefix("torch."))
        weights[name] = mx.array(tensor.float().numpy(), kind)  # numpy has no bf16.
    try:
        return _build(config, weights, dtype)
    except ValueError as error:
        raise ModelError(f"mlx-lm cannot run this model: {_brief(error)}") from None


def _build(config: dict[str, Any], weights: Any, dtype: mx.Dtype | None) -> Any:
    family = _FAMILIES[config["model_type"]]
    args = family.ModelArgs.from_dict(deepcopy(config))  # It edits the rotary settings.
    model = family.Model(args)
    if family is qwen3_moe:  # mlx-lm ignores this family's rotary scaling.
        for layer in model.layers:
            layer.self_attn.rope = initialize_rope(
                args.head_dim, args.rope_theta, False, args.rope_scaling
            )
    # mlx-lm's loader adds 1 to Qwen3.5's norms in the stored precision, which loses their low bits.
    for name, weight in weights.items():
        if dtype and mx.issubdtype(weight.dtype, mx.floating) and not name.endswith("A_log"):
            weights[name] = weight.astype(dtype)
    weights = model.sanitize(weights)
    if settings := config.get("quantization"):
        nn.quantize(model, **settings, class_predicate=lambda name, _: f"{name}.scales" in weights)
    return model.load_weights(list(weights.items())).eval()


def _layers(model: Any) -> Any:
    """Drop the vocabulary's logits, and compute the rest: a lazy array is bound to its thread."""
    text = model.model
    if on_cpu():
        suit_cpu(text)
    mx.eval(text.state)
    return text


def _brief(error: Exception) -> str:
    """mlx lists every weight that does not fit, one to a line."""
    return " ".join(line.strip() for line in str(error).splitlines()[:2]).rstrip(",")
