"""Writing a model's merged weights in a target's layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from rlcd.backbones.causal.families import read_config
from rlcd.backbones.causal.layers import plain_hidden, text_model
from rlcd.backbones.causal.mlx.weights import write_mlx
from rlcd.backbones.causal.quantised import GROUP, dequantise, quantise
from rlcd.backbones.causal.selfcheck import probe_trees
from rlcd.backbones.causal.weights import load_weights, merge
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.errors import ModelError
from rlcd.model.folder import QUANTISED, Folder, write_heads
from rlcd.model.forest import Tree
from rlcd.model.heads import Heads
from rlcd.model.prompt import Renderer


def write_merged(
    folder: Folder,
    renderer: Renderer,
    path: Path,
    target: str,
    bits: int | str | None,
    heads: Heads,
) -> None:
    """Write the weights, the tokenizer, and the heads with the self-check's expected result."""
    source = weights_folder(folder)
    dtype = torch.float32 if read_config(source).dtype == torch.float32 else torch.bfloat16
    model, _ = load_weights(folder, dtype, torch.device("cpu"))
    write: Any = write_mlx if target == "mlx" else write_torch
    write_heads(path, heads, write(merge(model), path, bits, probe_trees(renderer)))
    load_tokenizer(source).save_pretrained(path)


@torch.no_grad()
def write_torch(
    model: Any, path: Path, bits: int | str | None, probes: Sequence[Tree]
) -> np.ndarray:
    """Write the weights, and give the probes' hidden states from a plain pass over them.

    Quantising leaves `model` with the rounded weights.
    """
    if bits is None:
        model.save_pretrained(path)
    else:
        save_file(quantised_tensors(model, bits), path / QUANTISED)
        model.config.save_pretrained(path)
    return plain_hidden(model, probes).float().numpy()


@torch.no_grad()
def quantised_tensors(model: Any, bits: int | str) -> dict[str, Tensor]:
    """Give the tensors of a quantised export, and leave `model` with the rounded weights."""
    tensors = {}
    for name, weight in text_model(model).named_parameters():
        if "_proj" not in name or name.endswith("bias"):
            tensors[name] = weight.data.contiguous()
            continue
        if bits == 4 and weight.shape[-1] % GROUP:
            raise ModelError(f"4 bits need widths in multiples of {GROUP}, which {name} is not.")
        tensors[name], tensors[f"{name}_scale"] = rounded = quantise(weight, bits)
        weight.copy_(dequantise(*rounded, weight.dtype))
    return tensors
