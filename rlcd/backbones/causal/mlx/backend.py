"""The back end for Apple Silicon, on mlx-lm's own layers. It runs on MLX's CPU build too."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np

from rlcd.backbones.causal.families import is_mixture, read_config
from rlcd.backbones.causal.mlx.attention import Attention
from rlcd.backbones.causal.mlx.cpu import on_cpu
from rlcd.backbones.causal.mlx.layers import DTYPES, convert_layers, read_layers
from rlcd.backbones.causal.mlx.recurrence import Recurrence
from rlcd.backbones.causal.selfcheck import probe_trees
from rlcd.backbones.files import weights_folder
from rlcd.backbones.protocol import Backend, Prefix, PrefixReuse, Work
from rlcd.backbones.selfcheck import distance, require_match
from rlcd.errors import InputError
from rlcd.model.folder import Folder
from rlcd.model.forest import Pack, Tree
from rlcd.model.heads import Heads
from rlcd.model.prompt import Renderer


@dataclass(frozen=True)
class MlxPrefix:
    """What a trunk left in the attention layers and in the linear ones, each stacked by layer."""

    keys_values: mx.array
    states: mx.array
    tails: mx.array

    @property
    def nbytes(self) -> int:
        return self.keys_values.nbytes + self.states.nbytes + self.tails.nbytes


class MlxBackend:
    """Runs an mlx-lm stack of layers over forests."""

    accelerated = mx.metal.is_available()

    def __init__(self, text: Any, precision: str) -> None:
        self.text = text
        self._linear = [layer.linear_attn for layer in text.layers if "linear_attn" in layer]
        self.description = f"MLX on {'CPU' if on_cpu() else 'GPU'}, {precision}"
        self.slicing = True
        self.prefix_reuse: PrefixReuse = "whole" if self._linear else "partial"
        self.pack_tokens = 1024 if on_cpu() else 2048
        self.pack_trees = 16 if self._linear else 512  # A hybrid's states take tens of MB a tree.
        # MLX makes a stream for each thread that it meets, and keeps it after the thread has ended.
        self._thread = ThreadPoolExecutor(1, "mlx")

    def run(self, work: Sequence[Work]) -> tuple[np.ndarray, list[Prefix | None]]:
        return self._thread.submit(self._pass, work).result()

    def warm_up(self) -> None:
        if not on_cpu():  # Metal builds each kernel when it is first used.
            self.run([Work(Tree([0] * 256, [[0] * 16])), Work(Tree([0] * 16, [[0] * 4]))])

    def _pass(self, work: Sequence[Work]) -> tuple[np.ndarray, list[Prefix | None]]:
        pack = Pack([each.tree for each in work])
        x, left = self._layers(pack, [each.past for each in work])
        hidden = self.text.norm(x)[mx.array(pack.reads)].astype(mx.float32)
        kept = {i: _remember(pack, i, *left) for i, each in enumerate(work) if each.keep}
        del x, left  # MLX frees an array in mid-pass only if nothing here refers to it.
        mx.eval(hidden, kept)
        return np.array(hidden), [
            MlxPrefix(*kept[i]) if i in kept else None for i in range(len(work))
        ]

    def _layers(
        self, pack: Pack, pasts: Sequence[Any]
    ) -> tuple[mx.array, tuple[list[mx.array], ...]]:
        """Give the last layer's output, and each layer's keys and values, or states and tails."""
        attention = Attention(pack)
        recurrence = Recurrence(pack, self._linear[0].conv_kernel_size) if self._linear else None
        slots: list[mx.array] = []
        states: list[mx.array] = []
        tails: list[mx.array] = []
        x = self.text.embed_tokens(mx.array(pack.tokens))
        for layer in self.text.layers:
            normed = layer.input_layernorm(x)
            if recurrence and "linear_attn" in layer:
                n = len(states)
                ends = [past and (past.states[n], past.tails[n]) for past in pasts]
                out, state, tail = recurrence(layer.linear_attn, normed, ends)
                states.append(state)
                tails.append(tail)
            else:
                seen = [
                    past and past.keys_values[len(slots), : tree.past]
                    for past, tree in zip(pasts, pack.trees, strict=True)
                ]
                out, keys_values = attention(layer.self_attn, normed, seen)
                slots.append(keys_values)
            x = x + out
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return x, (slots, states, tails)


def _remember(
    pack: Pack, index: int, slots: list[mx.array], states: list[mx.array], tails: list[mx.array]
) -> list[mx.array]:
    span = pack.spans[index]
    return [
        _copy([each[span.root : span.fork + span.shift] for each in slots]),
        _copy([each[index] for each in states]),
        _copy([each[index] for each in tails]),
    ]


def _copy(views: list[mx.array]) -> mx.array:
    """Stack views in memory of their own, as a view would keep its whole pack's alive."""
    if len(views) == 1:  # A stack of one is still a view, but a gather never is.
        return views[0][None][mx.array([0])]
    return mx.stack(views) if views else mx.zeros(0)


def load_mlx(folder: Folder, renderer: Renderer, precision: str) -> tuple[Backend, Heads]:
    """Load a model, and refuse it unless its fast path gives what a plain pass gives."""
    precision, probes = _choose_precision(folder, precision), probe_trees(renderer)
    if folder.manifest.weights == "mlx":
        text, heads, expected = read_layers(folder.path, precision), folder.heads(), folder.probe()
    else:
        text, heads, expected = _convert(folder, precision, probes)
    backend = MlxBackend(text, precision)
    got = backend.run([Work(tree) for tree in probes])[0]
    require_match(folder.name, distance(got, expected), precision)
    return backend, heads


def _choose_precision(folder: Folder, name: str) -> str:
    if name == "auto":
        return "fp32" if on_cpu() else "bf16"
    if name not in DTYPES:
        raise InputError(f"Precision {name!r} is not one of auto, {', '.join(DTYPES)}.")
    if name != "fp32" and on_cpu() and is_mixture(read_config(weights_folder(folder))):
        raise InputError("On a CPU, MLX runs experts in fp32 only. Set the precision to auto.")
    return name


def _convert(
    folder: Folder, precision: str, probes: Sequence[Tree]
) -> tuple[Any, Heads, np.ndarray]:
    """Merge a model in torch, which an export has no need to import."""
    import torch

    from rlcd.backbones import device
    from rlcd.backbones.causal.layers import plain_hidden
    from rlcd.backbones.causal.mlx.weights import mlx_config, mlx_tensors
    from rlcd.backbones.causal.weights import load_weights, merge

    model, heads = load_weights(folder, device.DTYPES[precision], torch.device("cpu"))
    with torch.no_grad():
        expected = plain_hidden(model, probes).float().numpy()
    model = merge(model)
    config, tensors = mlx_config(model.config), mlx_tensors(model)
    model.to("meta")
    return convert_layers(config, tensors, precision), heads, expected
