"""One copy of a base's weights, under any number of adapters that stay unmerged."""

import copy
import threading
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from rlcd.backbones.causal.layers import attach_adapter, text_model
from rlcd.backbones.causal.serving.decoder import Decoder, Memory
from rlcd.backbones.causal.serving.linear import ModuleWeights
from rlcd.backbones.dense import Linear, dense


class SharedBase(ModuleWeights):
    """A base's matrices, and the rotary tables and scratch `memory` that its models have in common.

    A model holds `turn` while it uses that memory. transformers' model stays usable, since its
    layers come to read the joined matrices. So an adapter's plain pass needs no second copy.
    """

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        model.set_output_embeddings(torch.nn.Identity())
        super().__init__(text_model(model.requires_grad_(False)))
        self._model, self._dtype = model, dtype
        self._products: dict[tuple[str, ...], Linear] = {}
        self._tables: tuple[Tensor, Tensor] | None = None
        self.memory: Memory | None = None
        self.turn = threading.RLock()

    def plain(self, adapter: Path | None) -> Any:
        """Give a transformers model of these very tensors, with an adapter of its own."""
        tensors = chain(self._model.parameters(), self._model.buffers())
        model = copy.deepcopy(self._model, {id(tensor): tensor for tensor in tensors})
        return attach_adapter(model, adapter) if adapter else model

    def decoder(self, model: Any) -> Decoder:
        """Make a decoder of a model that `plain` gave, which is of no use afterwards."""
        weights = AdaptedWeights(self, text_model(model), self._dtype)
        decoder = Decoder(model.config, weights, self._dtype)
        decoder.cos, decoder.sin = self._tables = self._tables or (decoder.cos, decoder.sin)
        return decoder

    def linear(self, *names: str) -> Linear:
        if getattr(self._model, "is_loaded_in_4bit", False):
            return super().linear(*names)
        if names not in self._products:
            self._products[names] = self._join(names)
        return self._products[names]

    def _join(self, names: tuple[str, ...]) -> Linear:
        layers = [self._text.get_submodule(name) for name in names]
        bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
        product, start = dense(torch.cat([layer.weight for layer in layers]), bias), 0
        for name, layer in zip(names, layers, strict=True):
            layer.forward = _columns(product, start, start + layer.out_features)
            start += layer.out_features
            # peft still asks a weight for its shape, its type and its device.
            layer.weight.data = layer.weight.new_zeros(()).expand_as(layer.weight)
            del self._tensors[f"{name}.weight"]
        return product


class AdaptedWeights:
    """A shared base's products, each followed by the low-rank update of peft's layers in `text`."""

    def __init__(self, base: SharedBase, text: Any, dtype: torch.dtype) -> None:
        self._base, self._text, self._dtype = base, text, dtype

    def tensor(self, name: str) -> Tensor | None:
        return self._base.tensor(name)

    def linear(self, *names: str) -> Linear:
        product = self._base.linear(*names)
        downs, ups = zip(*(_factors(self._text.get_submodule(name)) for name in names), strict=True)
        # Joined layers have one pair of factors, so the update is two products however many.
        down, up = torch.cat(downs).to(self._dtype), torch.block_diag(*ups).to(self._dtype).T
        return (lambda x: product(x).addmm_(linear(x, down), up)) if len(down) else product

    def experts(self, name: str) -> list[Linear]:
        return self._base.experts(name)


def _columns(product: Linear, start: int, end: int) -> Linear:
    return lambda x: product(x)[..., start:end].contiguous()


def _factors(layer: Any) -> tuple[Tensor, Tensor]:
    """Give a layer's update as [rank, inputs] and [outputs, rank]. Without one, the rank is 0."""
    if hasattr(layer, "lora_A"):
        down, up = layer.lora_A["default"].weight.data, layer.lora_B["default"].weight.data
        return down, up * layer.scaling["default"]
    device = layer.weight.device
    down = torch.empty(0, layer.in_features, device=device)
    return down, torch.empty(layer.out_features, 0, device=device)
