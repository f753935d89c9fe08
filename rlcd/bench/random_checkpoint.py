"""A checkpoint of random weights in the common format of published decision models."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from rlcd.model.prompt import Frame
from rlcd.model.published import DECISION_CONFIG, READOUT
from rlcd.schema.questions import MAX_OPTIONS


def write_random_checkpoint(path: Path, backbone: Any, tokenizer: Any, **settings: Any) -> Path:
    """Write a bare backbone with a random read-out. `settings` go into its decision config."""
    backbone.save_pretrained(path)
    tokenizer.save_pretrained(path)
    width, frame = backbone.config.get_text_config().hidden_size, Frame.of(tokenizer)
    weight = torch.randn(MAX_OPTIONS, width, generator=torch.Generator().manual_seed(0))
    save_file({"weight": 2 * weight / width**0.5}, path / READOUT)
    codes = {"codes": frame.codes[:MAX_OPTIONS], "token_ids": frame.code_tokens[:MAX_OPTIONS]}
    stated = json.dumps({"format_version": 1, "temperature": 1.0} | codes | settings)
    (path / DECISION_CONFIG).write_text(stated, encoding="utf-8")
    return path
