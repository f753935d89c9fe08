"""An encoder as a backbone. An ONNX export answers without importing torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from rlcd.backbones.encoder.backend import EncoderBackend
from rlcd.backbones.encoder.costs import EncoderCosts
from rlcd.backbones.encoder.families import FAMILIES, check_family, read_pooling, read_prefix
from rlcd.backbones.encoder.likeness import with_likeness
from rlcd.backbones.encoder.onnx_graph import load_graph, require_onnx, write_graph
from rlcd.backbones.encoder.prompt import EncoderRenderer, encoder_frame, pieces
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.backbones.protocol import Backend, Costs, Trainable, Work
from rlcd.backbones.selfcheck import distance, require_match
from rlcd.errors import InputError, ModelError
from rlcd.model.folder import Folder, write_heads
from rlcd.model.forest import Tokens, Tree
from rlcd.model.heads import Heads
from rlcd.model.manifest import Manifest
from rlcd.model.prompt import MAX_PATH_TOKENS, Frame, Renderer

_MANY_ROWS = 4000
_PROBES: list[Any] = [
    "My parcel has not come.",
    {"sum": 42},
    "",
    "Is it late? It was due last week. " * 5,
]


def default_epochs(rows: int) -> int:
    """Give the passes that an encoder takes over so many rows."""
    return min(6, max(2, round(300 / math.sqrt(rows))))


class EncoderBackbone:
    """Implements `Backbone` for the families in `families.py`."""

    open_questions, starts_from_probe = frozenset({"choice"}), True
    families: ClassVar[Mapping[str, str]] = FAMILIES
    fixed: ClassVar[Mapping[str, Any]] = {
        "method": "full",
        "readout": "learned",
        "page_options": 1,
        **dict.fromkeys(("open_share", "kl_share", "hint_weight", "frozen_share"), 0),
    }

    def __init__(self, folder: Folder) -> None:
        self.folder, self._frame = folder, folder.manifest.frame

    @staticmethod
    def frame(path: Path) -> Frame:
        check_family(path)
        return encoder_frame(load_tokenizer(path), read_prefix(path))

    @cached_property
    def renderer(self) -> Renderer:
        return EncoderRenderer(load_tokenizer(self._path), self._frame, MAX_PATH_TOKENS)

    def costs(self) -> Costs:
        return EncoderCosts(self._path, read_pooling(self._path).window)

    def defaults(self, rows: int) -> dict[str, Any]:
        # With many rows, going further and then part of the way back ends in a better place.
        many, narrowness = rows >= _MANY_ROWS, min(1, 384 / self.costs().width)
        return {
            "learning_rate": float(f"{narrowness * (3e-4 if many else 1e-4):.1e}"),
            "head_learning_rate": 1e-2,
            "start_weight": 0.4 if many else 0.0,
            "epochs": default_epochs(rows),
            "batch_rows": min(64, max(16, rows / 100)),
        }

    def adapter(self) -> tuple[str, int, range] | None:
        return None

    def after_training(self, method: str) -> Manifest:
        return replace(self.folder.manifest, weights="full", target=None)

    def retuned_heads(self, backend: Backend, heads: Heads) -> Heads:
        def embed(texts: Sequence[Tokens]) -> np.ndarray:
            return backend.run([Work(Tree(text, [()])) for text in texts])[0]

        return with_likeness(heads, embed, self.renderer)

    def serve(self, device: str, precision: str) -> tuple[Backend, Heads]:
        folder = self.folder
        if folder.manifest.weights == "onnx":
            backend = self._serve_onnx(device, precision)
        elif device == "mlx":
            raise InputError("MLX does not run encoders. On a Mac, use the device mps.")
        else:
            from rlcd.backbones.encoder.passes import load_served

            backend = load_served(self._path, self._frame, self._probes(), device, precision)
        if folder.has_heads:
            return backend, folder.heads()
        return backend, with_likeness(None, backend.embed, self.renderer)

    def train(self, device: Any, precision: str, method: str, sharded: bool) -> Trainable:
        from rlcd.backbones.encoder.passes import EncoderTrainable

        self._require_weights()
        trainable = EncoderTrainable(self._path, self._frame, self._probes(), device, precision)
        if self.folder.has_heads:
            trainable.heads = self.folder.heads()
        else:
            embed = lambda texts: trainable.embed(texts).detach().cpu().numpy()  # noqa: E731
            trainable.heads = with_likeness(None, embed, self.renderer)
        return trainable

    def check_export(self, target: str, bits: int | str | None) -> None:
        self._require_weights()
        if target == "mlx" or bits not in (None, 8 if target == "onnx" else None):
            raise InputError(
                "An encoder exports to cpu, cuda, rocm or onnx, and only onnx takes --bits 8."
            )
        if target == "onnx":
            require_onnx("onnx", "onnxscript", "onnxruntime")

    def export(self, path: Path, target: str, bits: int | str | None, heads: Heads) -> Manifest:
        import torch

        from rlcd.backbones.encoder import network
        from rlcd.backbones.encoder.passes import copy_settings

        model = network.load_encoder(self._path, torch.float32, torch.device("cpu"))
        pooling = read_pooling(self._path)
        with torch.no_grad():
            write_heads(
                path, heads, network.plain_pooled(model, self._probes(), pooling.first).numpy()
            )
        copy_settings(self._path, path)
        if target != "onnx":
            model.save_pretrained(path)
            return replace(self.folder.manifest, weights="full", target=target)
        model.config.save_pretrained(path)
        bits = 8 if bits else None
        write_graph(model, heads, pooling.first, pooling.window, path, bits)
        return replace(self.folder.manifest, weights="onnx", target=target, bits=bits)

    @cached_property
    def _path(self) -> Path:
        return weights_folder(self.folder)

    def _probes(self) -> list[Tokens]:
        window = read_pooling(self._path).window
        return [pieces(self.renderer.trunk(state), self._frame, window)[0] for state in _PROBES]

    def _require_weights(self) -> None:
        if self.folder.manifest.weights == "onnx":
            raise ModelError(
                f"{self.folder.path}: an ONNX export can only answer. "
                "Use the model that it was made from."
            )

    def _serve_onnx(self, device: str, precision: str) -> EncoderBackend:
        if device not in ("auto", "cpu") or precision not in ("auto", "fp32"):
            raise InputError(f"{self.folder.name} is an ONNX export, which runs on a CPU as it is.")
        rounding = "int8" if self.folder.manifest.bits else "fp32"
        run, window = load_graph(self._path, rounding == "int8"), read_pooling(self._path).window
        require_match(
            self.folder.name, distance(run(self._probes()), self.folder.probe()), rounding
        )
        return EncoderBackend(run, self._frame, window, f"ONNX Runtime on CPU, {rounding}", 1024)
