"""transformers' encoders over packed sequences. Only attention ever sees any padding."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoConfig, AutoModel
from transformers.utils import logging

from rlcd.backbones.device import sdpa
from rlcd.backbones.encoder.families import first_position
from rlcd.backbones.graphs import upload
from rlcd.backbones.lanes import Lanes, Tables, lay_out, padded, room_for
from rlcd.errors import ModelError
from rlcd.model.forest import Tokens

Bias = Callable[[int], Tensor]
"""Gives what attention adds to the scores of a sequence of some length, [1, heads, n, n]."""

_SLACK, _LEAST_SLACK = 1.5, 8  # A bucket's longest sequence is at most so much over its shortest.


def load_encoder(path: Path, dtype: torch.dtype, device: torch.device) -> Any:
    """Load an encoder whole, or not at all, without any head that it was published with."""
    logging.disable_progress_bar()
    level = logging.get_verbosity()
    logging.set_verbosity_error()  # It would list the weights of that head.
    try:
        config = AutoConfig.from_pretrained(path, trust_remote_code=False)
        pooler = {} if config.model_type == "modernbert" else {"add_pooling_layer": False}
        model, info = AutoModel.from_pretrained(
            path,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,
            output_loading_info=True,
            **pooler,
        )
    except (OSError, RuntimeError, SafetensorError, ValueError) as error:
        raise ModelError(f"{path}: cannot load the weights: {error}") from None
    finally:
        logging.set_verbosity(level)
    if missing := sorted(info["missing_keys"]):
        raise ModelError(f"{path}: {len(missing)} weights are missing, such as {missing[0]}.")
    for weight in model.parameters():  # Rotary frequencies are buffers, and stay exact.
        weight.data = weight.data.to(dtype)
    return model.to(device).eval()


def plain_pooled(model: Any, sequences: Sequence[Tokens], first: bool) -> Tensor:
    """Give [sequences, hidden] from one ordinary pass each: what the packed pass must equal."""
    passes = (model(torch.tensor([list(each)], device=model.device))[0][0] for each in sequences)
    return torch.stack([(each[0] if first else each.float().mean(0)).float() for each in passes])


class Packed:
    """Sequences end to end, shortest first, in buckets of like length for attention."""

    def __init__(self, sequences: Sequence[Tokens], device: torch.device) -> None:
        def table(values: Any) -> Tensor:
            return upload(values, device)

        order = sorted(range(len(sequences)), key=lambda number: len(sequences[number]))
        lengths = np.array([len(sequences[number]) for number in order])
        starts = lengths.cumsum() - lengths
        self.tokens = table(np.fromiter(chain.from_iterable(sequences[n] for n in order), np.int64))
        self.positions = table(np.arange(lengths.sum()) - starts.repeat(lengths))
        self._owners, back = table(np.repeat(order, lengths)), np.argsort(order)
        self._starts, self._lengths = table(starts[back]), table(lengths[back])
        self._buckets: list[tuple[int, int, Tensor | None, Tensor | None, Tensor | None]] = []
        self._sizes: list[int] = []
        self.longest = int(lengths[-1])
        low = 0
        while low < len(lengths):
            high = np.searchsorted(lengths, _SLACK * lengths[low] + _LEAST_SLACK, "right")
            own, steps = lengths[low:high, None], np.arange(lengths[high - 1])
            padding: tuple[Any, Any, Any] = None, None, None
            if own[0] < own[-1]:
                # Padding repeats a sequence's own last token, so no other's NaN can reach it.
                rows = starts[low:high, None] - starts[low] + np.minimum(steps, own - 1)
                real = steps < own
                padding = (
                    table(rows.ravel()),
                    table(real[:, None, None]),
                    table(np.flatnonzero(real)),
                )
            self._buckets.append((len(own), len(steps), *padding))
            self._sizes.append(int(own.sum()))
            low = int(high)

    def attend(self, qkv: Tensor, bias: Bias | None) -> Tensor:
        """Give [tokens, hidden] from queries, keys and values [tokens, 3, heads, dim]."""
        outs = []
        for part, (count, length, rows, real, kept) in zip(
            qkv.split(self._sizes), self._buckets, strict=True
        ):
            part = part if rows is None else part.index_select(0, rows)
            out = _attend(part.unflatten(0, (count, length)), real, bias).flatten(0, 1)
            outs.append(out if kept is None else out.index_select(0, kept))
        return torch.cat(outs) if len(outs) > 1 else outs[0]

    def pool(self, x: Tensor, first: bool) -> Tensor:
        """Give each sequence's first token or its mean, in fp32 and in the order given."""
        if first:
            return x.index_select(0, self._starts).float()
        sums = x.new_zeros(len(self._starts), x.shape[1], dtype=torch.float32)
        return sums.index_add(0, self._owners, x.float()) / self._lengths[:, None]


class InLanes(Packed):
    """The same in `Lanes`, from the tables of a static size. Its last pooled rows are padding."""

    def __init__(self, tables: Mapping[str, Tensor]) -> None:
        self.tokens, self.positions = tables["tokens"], tables["positions"]
        self._owners, self._starts, self._lengths = (
            tables[name] for name in ("owners", "starts", "lengths")
        )
        self._lanes, self.longest = Lanes(tables), tables["slots"].shape[1]

    @staticmethod
    def tables_of(sequences: Sequence[Tokens]) -> Tables | None:
        """Give the sequences' tables, if some static size holds them."""
        lengths = np.array([len(each) for each in sequences])
        starts, rows = lengths.cumsum() - lengths, np.arange(lengths.sum())
        if (lanes := lay_out(np.split(rows, starts[1:]), lengths.repeat(lengths) - 1)) is None:
            return None
        size = len(lanes["homes"])
        room = room_for(len(lengths) + 1, size)
        return lanes | {
            "tokens": padded(np.fromiter(chain.from_iterable(sequences), np.int64), size),
            "positions": padded(rows - starts.repeat(lengths), size),
            "owners": padded(np.arange(len(lengths)).repeat(lengths), size, room - 1),
            "starts": padded(starts, room),
            "lengths": padded(lengths, room, 1),
        }

    def attend(self, qkv: Tensor, bias: Bias | None) -> Tensor:
        return self._lanes.gather(_attend(self._lanes.spread(qkv), self._lanes.seen, bias))


def _attend(qkv: Tensor, seen: Tensor | None, bias: Bias | None) -> Tensor:
    """Give [B, length, hidden] from [B, length, 3, heads, dim]."""
    # The CPU's kernel is no faster in bf16, and its backward pass is far slower.
    query, key, value = (qkv.float() if qkv.is_cpu else qkv).permute(2, 0, 3, 1, 4)
    mask = seen
    if bias:
        mask = bias(qkv.shape[1]).to(query.dtype)
        mask = mask if seen is None else torch.where(seen, mask, -1e4)
    return sdpa(query, key, value, attn_mask=mask).transpose(1, 2).flatten(2).to(qkv.dtype)


def layers_of(model: Any) -> Any:
    """Give the stack of layers."""
    return model.layers if model.config.model_type == "modernbert" else model.encoder.layer


def projections(layer: Any) -> list[Any]:
    """Give the modules that make a layer's queries, keys and values."""
    if hasattr(layer, "attn"):
        return [layer.attn.Wqkv]
    if hasattr(layer.attention, "attn"):
        return [layer.attention.attn.q, layer.attention.attn.k, layer.attention.attn.v]
    return [layer.attention.self.query, layer.attention.self.key, layer.attention.self.value]


def pack_layers(model: Any) -> None:
    """Make a model take packed sequences from now on. It then has no dropout."""
    for layer in layers_of(model):
        forward = _modern_layer if model.config.model_type == "modernbert" else _bert_layer
        layer.forward, layer.heads = MethodType(forward, layer), model.config.num_attention_heads
        layer.qkv = MethodType(_joined, layer)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0


def packed_pooled(model: Any, packed: Packed, first: bool) -> Tensor:
    """Give [sequences, hidden] from one pass of a model whose layers take packs."""
    config = model.config
    if config.model_type == "modernbert":
        return packed.pool(_modern_stack(model, packed), first)
    positions = packed.positions + first_position(vars(config) | {"model_type": config.model_type})
    types = {} if config.model_type == "mpnet" else {"token_type_ids": positions[None] * 0}
    x = model.embeddings(input_ids=packed.tokens[None], position_ids=positions[None], **types)[0]
    bias = None
    if config.model_type == "mpnet":
        # transformers' own method makes its table on the host, which a graph cannot repeat.
        steps = torch.arange(packed.longest, device=x.device)
        buckets = model.encoder.relative_position_bucket(steps - steps[:, None])
        whole = model.encoder.relative_attention_bias(buckets).permute(2, 0, 1).contiguous()[None]
        bias = lambda length: whole[..., :length, :length]  # noqa: E731
    for layer in layers_of(model):
        x = layer(x, packed, bias)
    return packed.pool(x, first)


def _joined(layer: Any, x: Tensor) -> Tensor:
    return torch.cat([part(x) for part in projections(layer)], -1)


def _bert_layer(layer: Any, x: Tensor, packed: Packed, bias: Bias | None) -> Tensor:
    block, mixed = (
        layer.attention,
        packed.attend(layer.qkv(x).unflatten(1, (3, layer.heads, -1)), bias),
    )
    x = (
        block.LayerNorm(block.attn.o(mixed) + x)
        if hasattr(block, "attn")
        else block.output(mixed, x)
    )
    return layer.output(layer.intermediate(x), x)


def _modern_stack(model: Any, packed: Packed) -> Tensor:
    config, x = model.config, model.embeddings(input_ids=packed.tokens[None])[0]
    turns = {
        kind: model.rotary_emb(x, packed.positions[None], kind) for kind in set(config.layer_types)
    }

    def nearby(length: int) -> Tensor:
        steps = torch.arange(length, device=x.device)
        return torch.where(
            (steps - steps[:, None]).abs() <= config.local_attention // 2, 0.0, -1e4
        )[None, None]

    for layer, kind in zip(model.layers, config.layer_types, strict=True):
        x = layer(x, packed, nearby if kind == "sliding_attention" else None, *turns[kind])
    return model.final_norm(x)


def _modern_layer(
    layer: Any, x: Tensor, packed: Packed, bias: Bias | None, cos: Tensor, sin: Tensor
) -> Tensor:
    qkv = layer.qkv(layer.attn_norm(x)).unflatten(1, (3, layer.heads, -1))
    pair, (low, high) = qkv[:, :2], qkv[:, :2].chunk(2, -1)
    turned = pair * cos[0, :, None, None] + torch.cat([-high, low], -1) * sin[0, :, None, None]
    x = x + layer.attn.Wo(packed.attend(torch.cat([turned.to(qkv.dtype), qkv[:, 2:]], 1), bias))
    return x + layer.mlp(layer.mlp_norm(x))
