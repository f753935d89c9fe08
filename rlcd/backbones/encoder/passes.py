"""An encoder's two passes on torch: the one that serves, and the one that learns."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.checkpoint import checkpoint

from rlcd.backbones.dense import dense
from rlcd.backbones.device import (
    DTYPES,
    autocast,
    choose_device,
    choose_precision,
    describe_device,
    keep_freed_memory,
)
from rlcd.backbones.encoder import network
from rlcd.backbones.encoder.backend import EncoderBackend
from rlcd.backbones.encoder.families import POOLING_FILES, read_pooling
from rlcd.backbones.encoder.reading import Texts, branch_vectors, option_texts
from rlcd.backbones.files import load_tokenizer
from rlcd.backbones.graphs import StaticPasses, upload
from rlcd.backbones.protocol import Adaptation
from rlcd.backbones.selfcheck import TOLERANCE, distance, require_match
from rlcd.model.forest import Pack, Tokens, Tree
from rlcd.model.heads import Heads
from rlcd.model.prompt import Frame


def load_served(
    path: Path, frame: Frame, probes: Sequence[Tokens], device_name: str, precision: str
) -> EncoderBackend:
    """Load the serving pass, with joined projections and weights laid out for the device."""
    device = choose_device(device_name)
    precision, pooling = choose_precision(device, precision), read_pooling(path)
    model = network.load_encoder(path, DTYPES[precision], device)
    with torch.inference_mode():
        expected = network.plain_pooled(model, probes, pooling.first).cpu().numpy()
    network.pack_layers(model.requires_grad_(False))
    for layer in network.layers_of(model):
        parts = network.projections(layer)
        bias = None if parts[0].bias is None else torch.cat([part.bias for part in parts])
        layer.qkv = dense(torch.cat([part.weight for part in parts]), bias)
        for linear in [each for each in layer.modules() if isinstance(each, torch.nn.Linear)]:
            if linear not in parts:
                linear.forward = dense(linear.weight.data, linear.bias)  # type: ignore[method-assign,assignment]
            linear.weight = None  # type: ignore[assignment]

    place = model.get_input_embeddings().weight.device  # Another thread has another default card.

    @torch.inference_mode()
    def run(sequences: Sequence[Tokens]) -> np.ndarray:
        packed = network.Packed(sequences, place)
        return network.packed_pooled(model, packed, pooling.first).cpu().numpy()

    if device.type == "cpu":
        keep_freed_memory()
    require_match(path.name, distance(run(probes), expected), precision)
    about, size = (
        f"{describe_device(device)}, {precision}",
        16_384 if device.type == "cuda" else 1024,
    )
    backend = EncoderBackend(run, frame, pooling.window, about, size)
    backend.accelerated = device.type != "cpu"
    return backend


class EncoderTrainable:
    """Implements `Trainable`. All the weights learn, in fp32, but for the table of words."""

    heads: Heads

    def __init__(
        self,
        path: Path,
        frame: Frame,
        probes: Sequence[Tokens],
        device: torch.device,
        precision: str,
    ) -> None:
        self.module, self.pooling = (
            network.load_encoder(path, torch.float32, device),
            read_pooling(path),
        )
        self._path, self._frame, self._dtype, self._adapted = path, frame, DTYPES[precision], False
        self._tolerance = TOLERANCE[precision]
        self._static: StaticPasses | None = None
        with torch.no_grad():
            expected = network.plain_pooled(self.module, probes, self.pooling.first).cpu().numpy()
            network.pack_layers(self.module)
            got = self._pooled(probes).cpu().numpy()
        if device.type == "cpu":
            keep_freed_memory()
        require_match(path.name, distance(got, expected), precision)

    def adapt(self, how: Adaptation) -> None:
        if self._adapted:
            return
        # A step would spend longer on this table than on the layers, and few rows meet few words.
        self.module.get_input_embeddings().requires_grad_(False)
        for layer in network.layers_of(self.module):
            if how.compiled:
                layer.forward = torch.compile(layer.forward, dynamic=True)
            if how.checkpointing:
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        if how.static:
            self._static = StaticPasses(self.module, self._tolerance)
        self._adapted = True

    def expect(self, trees: Sequence[Tree]) -> int:
        return 0  # Every layer learns.

    def embed(self, texts: Sequence[Tokens]) -> Tensor:
        """Give each rendered text's embedding, of length 1."""
        cut = Texts.of(texts, self._frame, self.pooling.window)
        pooled = self._pooled(cut.pieces)
        owners = upload(cut.owners, pooled.device)
        return normalize(pooled.new_zeros(len(texts), pooled.shape[1]).index_add(0, owners, pooled))

    def hidden(self, pack: Pack, depth: float | None = None) -> tuple[Tensor, Tensor | None]:
        options, count = option_texts(pack.trees), len(pack.trees)
        embedded = self.embed([*(tree.trunk for tree in pack.trees), *options]).unbind()
        by_text = dict(zip(options, embedded[count:], strict=True))
        return torch.stack(branch_vectors(pack.trees, embedded[:count], by_text)), None

    @torch.no_grad()
    def word_vectors(self, texts: Sequence[Tokens]) -> np.ndarray:
        return self.embed([(*self._frame.opening, *each) for each in texts]).cpu().numpy()

    def save(self, state: dict[str, Tensor], path: Path) -> None:
        self.module.save_pretrained(path, state_dict=state)
        copy_settings(self._path, path)

    def _pooled(self, sequences: Sequence[Tokens]) -> Tensor:
        def eager() -> Tensor:
            return self._run(network.Packed(sequences, self.module.device))

        static = self._static if torch.is_grad_enabled() else None
        if not (static and (tables := network.InLanes.tables_of(sequences))):
            return eager()
        return static.run(
            lambda loaded: self._run(network.InLanes(loaded)),
            tables,
            lambda pooled: pooled[: len(sequences)],
            eager,
        )

    def _run(self, packed: network.Packed) -> Tensor:
        with autocast(self.module.device, self._dtype):
            return network.packed_pooled(self.module, packed, self.pooling.first)


def copy_settings(source: Path, path: Path) -> None:
    """Give a folder the tokenizer and the pooling of its source."""
    tokenizer = load_tokenizer(source)
    # Embedders often store both, and whoever reads the file alone would then embed the padding.
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.save_pretrained(path)
    for name in POOLING_FILES:
        if (source / name).exists():
            (path / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source / name, path / name)
