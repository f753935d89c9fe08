"""Estimates of the memory and the arithmetic that training takes."""

from collections.abc import Collection
from typing import Any

from rlcd.backbones.causal.families import head_dim, is_mixture, layer_types
from rlcd.backbones.causal.shapes import layer_parameters
from rlcd.backbones.device import GB


class CausalCosts:
    """Implements `Costs` for a model of some shape."""

    def __init__(self, config: Any) -> None:
        self.config, self.width = config, config.hidden_size
        self.layers, self.active = layer_parameters(config)
        # Routing waits for the host, and a full model's gradients are too large to copy.
        self.recordable: Collection[str] = () if is_mixture(config) else ("lora",)

    def memory(
        self, method: str, precision: str, tokens: int, checkpointing: bool, shards: int = 1
    ) -> float:
        config, width = self.config, 4 if precision == "fp32" else 2
        embeddings = config.vocab_size * config.hidden_size * (2 - config.tie_word_embeddings)
        mixture = is_mixture(config)  # Its experts stay in 16 bits under QLoRA.
        # Full fine-tuning keeps fp32 weights, gradients and two moments, and a 16-bit copy.
        each = {"full": 18, "lora": width + 0.15, "qlora": width if mixture else 0.8}[method]
        weights = self.layers * each + embeddings * (4 if method == "full" else width)
        # What a layer keeps for a token, fitted to a measured peak. Linear attention keeps more.
        count = config.num_hidden_layers
        layer = (7 * config.hidden_size + self.active / count / config.hidden_size) * width
        layer *= 1 + layer_types(config).count("linear_attention") / count
        kept = count * config.hidden_size * 4 + 2 * layer if checkpointing else count * layer
        return weights / shards + tokens * kept + 1.5 * GB

    def flops_per_token(self, context: float, method: str | None = None) -> float:
        config = self.config
        full = layer_types(config).count("full_attention")
        attention = 4 * full * config.num_attention_heads * head_dim(config) * context
        if method is None:
            return 2 * self.active + attention
        # Frozen weights need no gradient of their own, which saves a third of the products.
        return (6 if method == "full" else 4) * self.active + 3 * attention
