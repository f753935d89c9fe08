"""The trainable pass: transformers' own layers over a forest, tuned by LoRA, QLoRA or in full."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcd.backbones.causal import forward, layers
from rlcd.backbones.causal.fused_layers import fuse_layers
from rlcd.backbones.causal.selfcheck import affords_crowd, crowd_trees, mismatch, probe_trees
from rlcd.backbones.causal.weights import load_weights, merge
from rlcd.backbones.device import DTYPES, autocast
from rlcd.backbones.fallback import passes
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.backbones.selfcheck import TOLERANCE, require_match
from rlcd.model.folder import ADAPTER, Folder
from rlcd.model.forest import Pack, Tokens, Tree
from rlcd.model.heads import Heads
from rlcd.model.prompt import Renderer

_PROJECTIONS = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down", "out")]
_PROJECTIONS += [f"in_proj_{name}" for name in ("qkv", "z", "a", "b")]


class CausalTrainable:
    """Implements `Trainable`. It computes in `dtype`, and what learns is in fp32."""

    def __init__(
        self, model: Any, heads: Heads, dtype: torch.dtype, method: str, tokenizer: Any = None
    ) -> None:
        self.module, self.heads = model, heads
        self._dtype, self._method, self._tokenizer, self._adapted = dtype, method, tokenizer, False
        self._vocabulary = model.get_output_embeddings().weight.detach().cpu()
        self.fused = True
        forward.plant_forest(model)

    def adapt(self, rank: int, checkpointing: bool, compiled: bool) -> None:
        if self._adapted:
            return
        model = self.module
        if self._method == "full":
            model = merge(model).float().requires_grad_(True)
            # The answer codes are rows of these, and must mean afterwards what they meant before.
            model.get_input_embeddings().requires_grad_(False)
            model.get_output_embeddings().requires_grad_(False)
        else:
            model.set_output_embeddings(torch.nn.Identity())
            model = model if hasattr(model, "peft_config") else _add_adapter(model, rank)
        fuse_layers(model)
        if checkpointing:
            forward.checkpoint_layers(model)
        for layer in layers.text_model(model).layers if compiled else ():
            layer.forward = torch.compile(layer.forward, dynamic=True)
        self.module, self._adapted = model.train(), True

    def hidden(self, pack: Pack, depth: float | None = None) -> tuple[Tensor, Tensor | None]:
        with autocast(self.module.device, self._dtype):
            return forward.forest_hidden(self.module, pack, self._dtype, depth, self.fused)

    def word_vectors(self, texts: Sequence[Tokens]) -> np.ndarray:
        return np.stack([self._vocabulary[list(each)].float().mean(0).numpy() for each in texts])

    def save(self, state: dict[str, Tensor], path: Path) -> None:
        model = self.module
        if hasattr(model, "peft_config"):
            # The manifest names the base. peft would record its path on this machine.
            model.peft_config["default"].base_model_name_or_path = ""
            model.save_pretrained(path / ADAPTER, state_dict=state, save_embedding_layers=False)
            (path / ADAPTER / "README.md").unlink(missing_ok=True)
            return
        tied = {"lm_head.weight"} if model.config.tie_word_embeddings else set()
        state = {name: value.to(self._dtype) for name, value in state.items() if name not in tied}
        model.save_pretrained(path, state_dict=state)
        self._tokenizer.save_pretrained(path)


def load_trainable(
    folder: Folder,
    renderer: Renderer,
    device: torch.device,
    precision: str,
    method: str,
    sharded: bool,
) -> CausalTrainable:
    """Load a starting model. One that is to be sharded may not fit on one device in fp32."""
    dtype, probes = DTYPES[precision], probe_trees(renderer)
    stored = torch.float32 if method == "full" and not sharded else dtype
    model, heads = load_weights(folder, stored, device, quantise=method == "qlora", trainable=True)
    tokenizer = load_tokenizer(weights_folder(folder)) if method == "full" else None
    packs: list[Sequence[Tree]] = [probes]
    if accelerated := affords_crowd(device):
        packs += [(crowd := crowd_trees(probes))[:1], crowd]
    with torch.no_grad():
        expected = [layers.plain_hidden(model, trees).float().cpu().numpy() for trees in packs]
    trainable = CausalTrainable(model, heads, dtype, method, tokenizer)

    @torch.no_grad()
    def error() -> float:
        got = (trainable.hidden(Pack(trees))[0].float().cpu().numpy() for trees in packs)
        pairs = zip(got, expected, strict=True)
        return max(mismatch(*pair, model.config, precision) for pair in pairs)

    instead = "Using plain torch, which is slower."
    if not (accelerated and passes("the fused pass", error, TOLERANCE[precision], instead)):
        trainable.fused = False
        require_match(folder.name, error(), precision)
    return trainable


def _add_adapter(model: Any, rank: int) -> Any:
    """Adapt every linear layer. The stacked experts of a mixture stay frozen."""
    from peft import get_peft_model
    from trl import ModelConfig, get_peft_config

    layers.import_bitsandbytes()
    linear = [name for name, each in model.named_modules() if isinstance(each, torch.nn.Linear)]
    present = {name.rpartition(".")[2] for name in linear}
    settings = ModelConfig(
        use_peft=True,
        lora_r=rank,
        lora_alpha=2 * rank,
        lora_dropout=0.0,
        lora_target_modules=[name for name in _PROJECTIONS if name in present],
    )
    return get_peft_model(model, get_peft_config(settings))
