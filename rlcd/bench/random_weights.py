"""A model of a published shape with random weights, which times like the real one."""

import string
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen2Tokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode

from rlcd.backbones.causal.selfcheck import probe_trees
from rlcd.backbones.causal.serving.backend import checked_backend
from rlcd.backbones.causal.shapes import random_model
from rlcd.backbones.causal.weights import code_heads
from rlcd.backbones.device import DTYPES
from rlcd.model.folder import Folder
from rlcd.model.hub import Base
from rlcd.model.manifest import Manifest
from rlcd.model.prompt import Frame, Renderer
from rlcd.sampler.loading import cache_for
from rlcd.sampler.model import Model
from rlcd.sampler.scheduler import Scheduler


def letter_tokenizer() -> Any:
    """Give a tokenizer of bytes and pairs of letters, which has every answer code."""
    upper, lower = string.ascii_uppercase, string.ascii_lowercase
    merges = [("Y", "e"), ("Ye", "s"), ("N", "o")]
    merges += [(a, b) for a in upper[:10] for b in upper]
    merges += [(a, b) for a in "Ġ" + lower for b in lower]
    pieces = [*bytes_to_unicode().values(), *(a + b for a, b in merges)]
    return Qwen2Tokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, merges=merges)


def load_random(
    name: str, config: Any, tokenizer: Any, device: torch.device, precision: str
) -> Model:
    """Make the model in memory. Its answers mean nothing."""
    frame, base = Frame.of(tokenizer), Base(name, "random")
    renderer = Renderer(tokenizer, frame, config.max_position_embeddings)
    weights = random_model(config, DTYPES[precision], device)
    heads = code_heads(weights, frame)
    backend = checked_backend(name, weights, precision, probe_trees(renderer))
    folder = Folder(base, Path(name), Manifest(base, frame))
    return Model(folder, renderer, heads, Scheduler(backend, cache_for(backend)))
