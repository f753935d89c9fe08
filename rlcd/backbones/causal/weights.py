"""A model folder's backbone and heads as torch objects."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from rlcd.backbones.causal.layers import attach_adapter, import_bitsandbytes, load_backbone
from rlcd.backbones.files import weights_folder
from rlcd.errors import ModelError
from rlcd.model.folder import ADAPTER, Folder
from rlcd.model.heads import CODE_ROWS, Heads
from rlcd.model.prompt import Frame
from rlcd.model.published import READOUT
from rlcd.schema.questions import MAX_OPTIONS


def four_bit(dtype: torch.dtype) -> Any:
    """Give the bitsandbytes settings of QLoRA, which serving must repeat exactly."""
    from transformers import BitsAndBytesConfig

    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_quant_storage=dtype,  # FSDP shards floating-point storage only.
        # Keys and values are about a twentieth of the weights, and cause a third of the error.
        llm_int8_skip_modules=["k_proj", "v_proj", "shared_expert_gate", "lm_head"],
    )


def load_weights(
    folder: Folder,
    dtype: torch.dtype,
    device: torch.device,
    *,
    quantise: bool = False,
    trainable: bool = False,
) -> tuple[Any, Heads]:
    """Load the language model with any adapter still apart, and the heads."""
    manifest = folder.manifest
    if manifest.weights in ("quantised", "mlx"):
        raise ModelError(
            f"{folder.path}: an export with {manifest.weights} weights can only answer. "
            "Use the model that it was made from."
        )
    if trainable:  # Training's libraries would import it themselves.
        import_bitsandbytes()
    quantization = four_bit(dtype) if quantise or manifest.weights == "qlora" else None
    model = load_backbone(weights_folder(folder), dtype, device, quantization)
    if folder.has_heads:
        heads = folder.heads()
    elif manifest.frame.published:
        heads = _readout_heads(folder.path / READOUT, model.config.hidden_size)
    else:
        heads = code_heads(model, manifest.frame)
    if manifest.weights in ("adapter", "qlora"):
        model = attach_adapter(model, folder.path / ADAPTER, trainable)
    return model, heads


def code_heads(model: Any, frame: Frame) -> Heads:
    """Give an untrained base's heads: its language-model head's rows for the answer codes."""
    codes = model.get_output_embeddings().weight.detach()[frame.code_tokens]
    return Heads(codes.float().cpu().numpy(), np.zeros(CODE_ROWS, np.float32))


def _readout_heads(path: Path, width: int) -> Heads:
    """Give a published model's heads. It answers a noul with the first two codes."""
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path}: cannot load the read-out: {error}") from None
    found = {name: list(tensor.shape) for name, tensor in tensors.items()}
    if found != (expected := {"weight": [MAX_OPTIONS, width]}):
        raise ModelError(f"{path}: expected the tensor {expected}, not {found}.")
    codes = tensors["weight"].float().numpy()
    return Heads(np.concatenate([codes, codes[:2]]), np.zeros(CODE_ROWS, np.float32))


def merge(model: Any) -> Any:
    """Fold any adapter into plain floating-point weights."""
    adapted = hasattr(model, "peft_config")
    if not getattr(model, "is_loaded_in_4bit", False):
        return model.merge_and_unload() if adapted else model
    # Merging into 4-bit layers would round the adapter away, so they become plain ones first.
    updates = {
        id(layer.base_layer): partial(layer.get_delta_weight, "default")
        for layer in model.modules()
        if hasattr(layer, "lora_A")
    }
    model = model.unload() if adapted else model
    _dequantise(model, updates)
    return model


@torch.no_grad()
def _dequantise(model: Any, updates: Mapping[int, Callable[[], torch.Tensor]]) -> None:
    from bitsandbytes.functional import dequantize_4bit
    from bitsandbytes.nn import Linear4bit

    for name, layer in list(model.named_modules()):
        if isinstance(layer, Linear4bit):
            plain = torch.nn.Linear(layer.in_features, layer.out_features, device="meta")
            packed: Any = layer.weight
            weight = dequantize_4bit(packed.data, packed.quant_state)
            plain.weight, plain.bias = torch.nn.Parameter(weight, False), layer.bias
            model.set_submodule(name, plain)
        if id(layer) in updates:  # Some adapted layers were never rounded.
            model.get_submodule(name).weight += updates[id(layer)]()
    model.hf_quantizer.remove_quantization_config(model)
    model.is_loaded_in_4bit = False
