"""The kinds of backbone, and which one a folder has."""

import json
import os
from pathlib import Path

from rlcd.backbones.causal.backbone import CausalBackbone
from rlcd.backbones.encoder.backbone import EncoderBackbone
from rlcd.backbones.protocol import Backbone
from rlcd.errors import ModelError
from rlcd.model.folder import Folder, is_model
from rlcd.model.hub import locate
from rlcd.model.manifest import Manifest
from rlcd.model.published import READOUT, read_published

BACKBONES: dict[str, type[Backbone]] = {"causal": CausalBackbone, "encoder": EncoderBackbone}
_TYPES = sorted(CausalBackbone.open_questions)


def backbone_of(folder: Folder) -> Backbone:
    """Give an opened model's backbone."""
    return BACKBONES[folder.manifest.backbone](folder)


def open_model(model: str | os.PathLike[str]) -> Folder:
    """Open a folder or a Hub name, loading no weights. Only rlcd's own have known questions."""
    path, base = locate(os.fspath(model))
    if is_model(path):
        folder = Folder.read(path, base)
        target, common = folder.manifest.target, folder.manifest.frame.published
        if target == "gguf" or (target == "transformers" and not common):
            raise ModelError(
                f"{model} was exported with --target {target}, which rlcd does not run. "
                "Use the model that it was made from."
            )
        folder.verify()
        return folder
    found, published = _model_type(path), read_published(path)
    if published and not (path / READOUT).exists():
        raise ModelError(f"{model}: this is not a whole decision model: it has no {READOUT}.")
    for name, kind in BACKBONES.items():
        if found in kind.families:
            if published and kind is not CausalBackbone:
                raise ModelError(f"{model}: a decision read-out on an encoder is not supported.")
            fitted = dict.fromkeys(_TYPES, published.temperature) if published else {}
            manifest = Manifest(base, kind.frame(path), open_temperatures=fitted, backbone=name)
            return Folder(base, path, manifest)
    names = dict.fromkeys(name for kind in BACKBONES.values() for name in kind.families.values())
    raise ModelError(
        f"{model}: models of type {found!r} are not supported. Use one of: {', '.join(names)}."
    )


def _model_type(path: Path) -> str:
    try:
        return str(json.loads((path / "config.json").read_bytes())["model_type"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: cannot read the model's configuration: {error!r}") from None
