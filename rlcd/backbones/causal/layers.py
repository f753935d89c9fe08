"""transformers' own models, loaded and run over plain sequences."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from logging import getLogger
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.utils import logging

from rlcd.backbones.causal.delta_rule import without_fla
from rlcd.backbones.causal.families import is_hybrid, read_config
from rlcd.errors import ModelError
from rlcd.model.forest import Tree
from rlcd.model.published import READOUT

# A stray head or tower does no harm, but a stray weight here means that a layer is misread.
_OWN_WEIGHT = re.compile(r"(model\.)?(language_model\.)?(layers|embed_tokens|norm|lm_head)\.")
_BARE_NAMES = {r"^language_model\.": "model.", r"^visual\.": "model.visual."}


@cache
def import_bitsandbytes() -> None:
    """Import it ahead of peft, and keep it from asking the Hub for a kernel as it loads."""
    logger = getLogger("bitsandbytes.backends.cpu.ops")
    level, kernels = logger.level, sys.modules.pop("kernels", None)
    logger.setLevel("ERROR")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        with suppress(ImportError):
            import_module("bitsandbytes")
    finally:
        logger.setLevel(level)
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


def load_backbone(
    folder: Path, dtype: torch.dtype, device: torch.device, quantization: Any = None
) -> Any:
    """Load a causal language model whole, or not at all. `quantization` is bitsandbytes' config."""
    logging.disable_progress_bar()
    if quantization:
        import_bitsandbytes()
    if device.type == "mps":  # Threads that convert weights onto it crash or hang.
        os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"
    bare = (folder / READOUT).exists()
    try:
        model, info = AutoModelForCausalLM.from_pretrained(
            folder,
            config=read_config(folder),
            dtype=dtype,
            device_map={"": device},
            quantization_config=quantization,
            key_mapping=_BARE_NAMES if bare else None,
            use_safetensors=True,
            use_kernels=False,  # The default downloads code from the Hub and runs it.
            output_loading_info=True,
        )
    except torch.OutOfMemoryError:
        raise
    except (OSError, RuntimeError, SafetensorError) as error:
        raise ModelError(f"{folder}: cannot load the weights: {error}") from None
    if missing := sorted(info["missing_keys"]):
        raise ModelError(f"{folder}: {len(missing)} weights are missing, such as {missing[0]}.")
    if stray := sorted(filter(_OWN_WEIGHT.match, info["unexpected_keys"])):
        raise ModelError(
            f"{folder}: {len(stray)} weights have no place in this model, such as {stray[0]}. "
            "The checkpoint is quantised, or does not match its config.json. Use the original."
        )
    if bare:  # It would be saved under those names again, which no language model reads.
        model._weight_conversions = None
    for module in model.modules():
        # bitsandbytes would repack these on the first evaluation, and corrupt later gradients.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model.eval()


def attach_adapter(model: Any, folder: Path, trainable: bool = False) -> Any:
    """Put a saved LoRA adapter on its base, and refuse one that fits only in part."""
    import_bitsandbytes()
    from peft import PeftConfig, get_peft_model, get_peft_model_state_dict
    from peft import set_peft_model_state_dict as set_state
    from safetensors.torch import load_file

    try:
        config = PeftConfig.from_pretrained(str(folder))
        saved = load_file(folder / "adapter_model.safetensors")
    except (OSError, ValueError, SafetensorError) as error:
        raise ModelError(f"{folder}: cannot load the adapter: {error}") from None
    config.inference_mode, config.base_model_name_or_path = not trainable, model.name_or_path
    model = get_peft_model(model, config)
    wanted = get_peft_model_state_dict(model, save_embedding_layers=False)
    if {k: v.shape for k, v in wanted.items()} != {k: v.shape for k, v in saved.items()}:
        raise ModelError(f"{folder}: the adapter does not match its base.")
    set_state(model, saved)
    return model


def text_model(model: Any) -> Any:
    """Give the stack of layers, without any adapter's wrapper or the vocabulary's logits."""
    return (model.get_base_model() if hasattr(model, "peft_config") else model).model


def plain_hidden(model: Any, trees: Sequence[Tree]) -> Tensor:
    """Give [branches, hidden] from one ordinary pass per branch: what fast paths must equal."""
    text = text_model(model)

    def last(path: list[int], seen: np.ndarray | None) -> Tensor:
        mask: Any = None if seen is None else torch.from_numpy(seen)[None, None].to(text.device)
        if seen is not None and is_hybrid(text.config):  # Its linear layers stay causal.
            mask = {"full_attention": mask, "linear_attention": None}
        tokens = torch.tensor([path], device=text.device)
        return text(tokens, attention_mask=mask, use_cache=False).last_hidden_state[0, -1]

    with without_fla(text.device):
        return torch.stack([last(*path) for tree in trees for path in tree.paths()])
