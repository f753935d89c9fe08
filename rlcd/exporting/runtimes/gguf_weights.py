"""A model's sizes and weights, as llama.cpp's architectures expect them."""

from collections.abc import Iterator
from typing import Any

import gguf
import torch
from torch import Tensor

from rlcd.backbones.causal.families import FAMILIES, head_dim, is_hybrid, layer_types
from rlcd.errors import ModelError

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "qwen3_5_moe_text": gguf.MODEL_ARCH.QWEN35MOE,
}
_TYPE = gguf.GGMLQuantizationType
_FULL = "conv1d.weight", "mlp.gate.weight", "shared_expert_gate.weight"


def check_config(config: Any) -> None:
    """Refuse a model that llama.cpp would compute in another way."""
    family, rope, kinds = (
        config.model_type,
        config.rope_parameters["rope_type"],
        layer_types(config),
    )
    if family not in ARCHITECTURES:
        raise ModelError(f"{FAMILIES[family]} has no GGUF export. Use --target transformers.")
    every = _full_attention_interval(config)
    unsupported = {
        f"{rope} rotary scaling": rope != "default" and (family, rope) != ("llama", "llama3"),
        "experts whose weights do not sum to 1": not getattr(config, "norm_topk_prob", True),
        "dense layers among its experts": getattr(config, "mlp_only_layers", None)
        or getattr(config, "decoder_sparse_step", 1) != 1,
        "biases in its attention": family != "llama" and getattr(config, "attention_bias", False),
        "full attention at uneven intervals": any(
            (kind == "full_attention") != (n % every == 0) for n, kind in enumerate(kinds, 1)
        ),
    }
    for feature, used in unsupported.items():
        if used:
            raise ModelError(
                f"A {FAMILIES[family]} model with {feature} has no GGUF export. "
                "Use --target transformers."
            )


def write_sizes(writer: gguf.GGUFWriter, config: Any) -> None:
    """Write the keys that describe the architecture."""
    rope, width = config.rope_parameters, head_dim(config)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(width * rope.get("partial_rotary_factor", 1)))
    optional = {
        "intermediate_size": writer.add_feed_forward_length,
        "num_experts": writer.add_expert_count,
        "num_experts_per_tok": writer.add_expert_used_count,
        "moe_intermediate_size": writer.add_expert_feed_forward_length,
        "shared_expert_intermediate_size": writer.add_expert_shared_feed_forward_length,
    }
    for name, add in optional.items():
        if value := getattr(config, name, None):
            add(value)
    if is_hybrid(config):
        writer.add_rope_dimension_sections([*rope.get("mrope_section", (11, 11, 10)), 0])
        writer.add_full_attention_interval(_full_attention_interval(config))
        writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
        writer.add_ssm_state_size(config.linear_key_head_dim)
        writer.add_ssm_group_count(config.linear_num_key_heads)
        writer.add_ssm_time_step_rank(config.linear_num_value_heads)
        writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)


def stored_as(name: str, weight: Tensor, bits: int | None) -> gguf.GGMLQuantizationType:
    """Choose a weight's type. llama.cpp wants vectors, routers and convolutions in 32 bits."""
    if weight.ndim == 1 or name.endswith(_FULL):
        return _TYPE.F32
    block = gguf.GGML_QUANT_SIZES[_TYPE.Q8_0][0]
    return _TYPE.Q8_0 if bits and weight.shape[-1] % block == 0 else _TYPE.F16


def layer_weights(
    text: Any, bits: int | None
) -> Iterator[tuple[str, Tensor, gguf.GGMLQuantizationType]]:
    """Give each weight of a stack of layers, with its name and type in a GGUF."""
    config = text.config
    names = gguf.get_tensor_name_map(ARCHITECTURES[config.model_type], config.num_hidden_layers)
    for own, weight in text.named_parameters("model"):
        for name, part in _rearranged(own, weight.detach().float(), config):
            if not (known := names.get_name(name, try_suffixes=(".weight", ".bias"))):
                raise ModelError(f"The weight {own} has no place in a GGUF.")
            yield known, part, stored_as(own, weight, bits)
    if config.rope_parameters["rope_type"] == "llama3":
        width = head_dim(config)
        plain = config.rope_parameters["rope_theta"] ** (-torch.arange(0, width, 2) / width)
        name = gguf.TENSOR_NAMES[gguf.MODEL_TENSOR.ROPE_FREQS]
        yield f"{name}.weight", plain / text.rotary_emb.inv_freq, _TYPE.F32


def _rearranged(name: str, weight: Tensor, config: Any) -> Iterator[tuple[str, Tensor]]:
    if name.endswith("experts.gate_up_proj"):
        for part, half in zip(("gate", "up"), weight.chunk(2, 1), strict=True):
            yield name.replace("gate_up_proj", f"{part}_proj.weight"), half
    elif name.endswith("experts.down_proj"):
        yield f"{name}.weight", weight
    elif ".linear_attn." in name:
        yield name.replace("dt_bias", "dt_proj.bias"), _linear_attention(name, weight, config)
    elif is_hybrid(config) and name.endswith("norm.weight"):
        yield name, 1 + weight  # transformers adds the 1 as it runs.
    elif config.model_type == "llama" and (".q_proj." in name or ".k_proj." in name):
        # llama.cpp rotates neighbouring pairs, where transformers pairs a head's two halves.
        yield (
            name,
            weight.unflatten(0, (-1, 2, head_dim(config) // 2)).transpose(1, 2).flatten(0, 2),
        )
    else:
        yield name, weight


def _linear_attention(name: str, weight: Tensor, config: Any) -> Tensor:
    """llama.cpp deals value heads out to the key heads in turn, where transformers groups them."""
    keys, values = config.linear_num_key_heads, config.linear_num_value_heads

    def dealt(rows: Tensor) -> Tensor:
        return rows.unflatten(0, (keys, values // keys, -1)).transpose(0, 1).flatten(0, 2)

    match name.partition(".linear_attn.")[2].removesuffix(".weight"):
        case "norm":
            return weight
        case "A_log":
            return dealt(-weight.exp())
        case "out_proj":
            return dealt(weight.T).T
        case "in_proj_qkv" | "conv1d":
            first = 2 * keys * config.linear_key_head_dim
            return torch.cat([weight[:first], dealt(weight[first:])]).flatten(1)
    return dealt(weight)


def _full_attention_interval(config: Any) -> int:
    return [*layer_types(config), "full_attention"].index("full_attention") + 1
