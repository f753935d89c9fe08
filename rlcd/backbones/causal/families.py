"""The model families whose forest is known to be exact, and the files that describe them."""

from pathlib import Path
from typing import Any

from rlcd.errors import ModelError
from rlcd.model.published import READOUT

FAMILIES = {
    "llama": "Llama",
    "qwen2": "Qwen2 and 2.5",
    "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3-MoE",
    "qwen3_5_text": "Qwen3.5",
    "qwen3_5_moe_text": "Qwen3.5-MoE",
}
WITH_VISION = {"qwen3_5": "Qwen3.5", "qwen3_5_moe": "Qwen3.5-MoE"}
"""Checkpoints that hold one of the families as their text part."""


def read_config(folder: Path) -> Any:
    """Read the configuration of a model's text part, and refuse one that the forest cannot run."""
    from transformers import AutoConfig, PreTrainedConfig

    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        stated = PreTrainedConfig.get_config_dict(folder)[0]
    except (OSError, ValueError) as error:
        raise ModelError(f"{folder}: cannot read the model's configuration: {error}") from None
    if config.model_type in WITH_VISION:
        whole, config = config, config.get_text_config()
        config.dtype = config.dtype or whole.dtype
        # These describe the whole checkpoint, and are stated beside its text part.
        for name in stated.keys() & {"tie_word_embeddings", "quantization_config"}:
            if stated[name] is not None:
                setattr(config, name, stated[name])
    if (folder / READOUT).exists():  # A bare backbone has no language-model head to load.
        config.tie_word_embeddings = True
    if config.model_type not in FAMILIES:
        raise ModelError(
            f"{folder}: models of type {config.model_type!r} are not supported. "
            f"Use one of: {', '.join(FAMILIES.values())}."
        )
    if getattr(config, "quantization_config", None):
        raise ModelError(
            f"{folder}: this model's weights are already quantised, which is not supported. "
            "Use its unquantised release. To save memory, train with method=qlora or export with "
            "--bits."
        )
    unsupported = {
        "sliding-window attention": getattr(config, "sliding_window", None),
        "rotary scaling that depends on length": config.rope_parameters["rope_type"]
        in ("dynamic", "longrope"),
        f"the activation {config.hidden_act}": config.hidden_act != "silu",
    }
    for feature, used in unsupported.items():
        if used:
            raise ModelError(f"{folder}: this model uses {feature}, which is not supported.")
    return config


def layer_types(config: Any) -> list[str]:
    """Name each layer's kind of attention."""
    return getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers


def is_hybrid(config: Any) -> bool:
    """Say whether some layers carry a running state in place of keys and values."""
    return "linear_attention" in layer_types(config)


def is_mixture(config: Any) -> bool:
    """Say whether its layers send each token to a few of many experts."""
    return bool(getattr(config, "num_experts", 0))


def head_dim(config: Any) -> int:
    """Give the width of an attention head."""
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
