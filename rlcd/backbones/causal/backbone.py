"""A causal language model as a backbone. An MLX export answers without importing torch."""

import json
import platform
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from rlcd.backbones.causal.families import FAMILIES, WITH_VISION, read_config
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.backbones.protocol import Backend, Costs, Trainable
from rlcd.errors import InputError, ModelError
from rlcd.model.folder import ADAPTER, Folder
from rlcd.model.heads import Heads
from rlcd.model.manifest import Manifest
from rlcd.model.prompt import Frame, Renderer
from rlcd.model.published import read_published

_WEIGHTS: dict[str, Any] = {"lora": "adapter", "qlora": "qlora", "full": "full"}


class CausalBackbone:
    """Implements `Backbone` for the families in `families.py`."""

    open_questions, starts_from_probe = frozenset({"noul", "choice", "score"}), False
    families: ClassVar[Mapping[str, str]] = FAMILIES | WITH_VISION
    fixed: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, folder: Folder) -> None:
        self.folder, self._weights = folder, folder.manifest.weights

    @staticmethod
    def frame(path: Path) -> Frame:
        read_config(path)
        published, tokenizer = read_published(path), load_tokenizer(path)
        return published.frame(tokenizer) if published else Frame.of(tokenizer)

    @cached_property
    def renderer(self) -> Renderer:
        path = weights_folder(self.folder)
        window = read_config(path).max_position_embeddings
        return Renderer(load_tokenizer(path), self.folder.manifest.frame, window)

    def costs(self) -> Costs:
        from rlcd.backbones.causal.costs import CausalCosts

        return CausalCosts(read_config(weights_folder(self.folder)))

    def defaults(self, rows: int) -> dict[str, Any]:
        # A published model knows its answer codes already.
        return {"hint_weight": 0.0} if self.folder.manifest.frame.published else {}

    def adapter(self) -> tuple[str, int, range] | None:
        if self._weights not in ("adapter", "qlora"):
            return None
        config = json.loads((self.folder.path / ADAPTER / "adapter_config.json").read_bytes())
        count = read_config(weights_folder(self.folder)).num_hidden_layers
        layers = range(min(config.get("layers_to_transform") or [0]), count)
        return "qlora" if self._weights == "qlora" else "lora", config["r"], layers

    def after_training(self, method: str) -> Manifest:
        manifest = self.folder.manifest
        base = self.folder.origin if self._weights == "full" and method != "full" else manifest.base
        return replace(manifest, base=base, weights=_WEIGHTS[method], target=None)

    def retuned_heads(self, backend: Backend, heads: Heads) -> Heads:
        return heads  # The answer codes' rows are frozen, and training keeps to them.

    def serve(self, device: str, precision: str) -> tuple[Backend, Heads]:
        if self.uses_mlx(device):
            from rlcd.backbones.causal.mlx.backend import load_mlx

            return load_mlx(self.folder, self.renderer, precision)
        from rlcd.backbones.causal.serving.backend import load_torch

        return load_torch(self.folder, self.renderer, device, precision)

    def train(self, device: Any, precision: str, method: str, sharded: bool) -> Trainable:
        from rlcd.backbones.causal.trainable import load_trainable

        return load_trainable(self.folder, self.renderer, device, precision, method, sharded)

    def check_export(self, target: str, bits: int | str | None) -> None:
        if target == "onnx":
            raise InputError(
                f"{self.folder.name} is a causal model, and only encoders export to ONNX."
            )

    def export(self, path: Path, target: str, bits: int | str | None, heads: Heads) -> Manifest:
        from rlcd.backbones.causal.merged import write_merged

        write_merged(self.folder, self.renderer, path, target, bits, heads)
        weights: Any = "mlx" if target == "mlx" else "quantised" if bits else "full"
        width = 8 if isinstance(bits, str) else bits  # The tensors' own type says that it is FP8.
        return replace(self.folder.manifest, weights=weights, target=target, bits=width)

    def uses_mlx(self, device: str) -> bool:
        installed, exported = find_spec("mlx_lm") is not None, self._weights == "mlx"
        if exported and device not in ("auto", "mlx"):
            raise InputError(
                f"{self.folder.name} is an MLX export, and cannot run on device {device!r}."
            )
        if (exported or device == "mlx") and not installed:
            raise ModelError('MLX is not installed. In the rlcd folder, run: pip install ".[mlx]"')
        apple = sys.platform == "darwin" and platform.machine() == "arm64"
        chosen = device == "auto" and apple and installed and self._weights != "quantised"
        return exported or device == "mlx" or chosen
