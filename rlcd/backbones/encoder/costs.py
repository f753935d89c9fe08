"""Estimates of the memory and the arithmetic that training an encoder takes."""

import json
from collections.abc import Collection
from pathlib import Path


class EncoderCosts:
    """Implements `Costs`."""

    recordable: Collection[str] = ("full",)

    def __init__(self, path: Path, window: int) -> None:
        config = json.loads((path / "config.json").read_bytes())
        self.width, self._depth, self._window = (
            config["hidden_size"],
            config["num_hidden_layers"],
            window,
        )
        gated = config["model_type"] == "modernbert"
        self._inner = (2 + gated) * config["intermediate_size"]
        self.layers = self._depth * self.width * (4 * self.width + self._inner)
        self._words = config["vocab_size"] * self.width

    def memory(
        self, method: str, precision: str, tokens: int, checkpointing: bool, shards: int = 1
    ) -> float:
        layer = 4 * (12 * self.width + self._inner)
        kept = 4 * self._depth * self.width + layer if checkpointing else self._depth * layer
        # fp32 weights, gradients and two moments, and a 16-bit copy.
        return (18 * self.layers + 4 * self._words) / shards + tokens * kept + 1e9

    def flops_per_token(self, context: float, method: str | None = None) -> float:
        attention = 4 * self._depth * self.width * min(2 * context, self._window)
        return (2 * self.layers + attention) * (3 if method else 1)
