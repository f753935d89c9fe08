"""`rlcd.load`: open a model and put it on the best back end for this machine."""

import os
import threading
from collections.abc import Hashable
from typing import Any
from weakref import WeakValueDictionary

from rlcd.backbones.causal.backbone import CausalBackbone
from rlcd.backbones.protocol import Backend
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.model.folder import Folder
from rlcd.model.heads import Heads
from rlcd.sampler.model import Model
from rlcd.sampler.scheduler import Scheduler
from rlcd.startup import collector_paused

DEFAULT_CACHE_BYTES = 2**30
_CARD_SHARE = 0.25  # Long passes, graphs and the next version of a reloaded model need the rest.


class SharedBases:
    """The bases that adapters share. Each stays loaded for just as long as a model uses it."""

    def __init__(self) -> None:
        self._bases: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._bases)

    def serve(self, backbone: CausalBackbone, device: str, precision: str) -> tuple[Backend, Heads]:
        """Load a model's serving pass, and its base if no other model has. Threads take turns."""
        from rlcd.backbones.causal.serving.backend import load_shared

        folder, renderer = backbone.folder, backbone.renderer
        with self._lock:
            return load_shared(folder, renderer, device, precision, self._bases, base_key(folder))


def base_key(folder: Folder) -> Hashable | None:
    """Give what is equal for models that can share a base, or None for one that cannot.

    Those that can are causal models that were trained or calibrated here, and lie on a base.
    """
    manifest = folder.manifest
    if manifest.backbone == "causal" and manifest.needs_base and folder.has_heads:
        return manifest.base, manifest.weights == "qlora"
    return None


@collector_paused()
def load(
    model: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    cache_bytes: int | None = None,
) -> Model:
    """Load a trained folder, an export, a Hub name or an untrained base.

    `device` is auto, cpu, cuda, cuda:N, rocm, mps or mlx, and `precision` is auto, bf16, fp16 or
    fp32. `cache_bytes` bounds the prefix cache, and 0 turns it off. By default it suits the card.
    """
    return load_folder(open_model(model), device, precision, cache_bytes)


@collector_paused()
def load_folder(
    folder: Folder,
    device: str,
    precision: str,
    cache_bytes: int | None = 0,
    shared: SharedBases | None = None,
) -> Model:
    """Load an opened model.

    With `shared`, one that has a `base_key` keeps its adapter unmerged, which is a little slower.
    MLX shares nothing.
    """
    backbone = backbone_of(folder)
    if (
        shared is not None
        and base_key(folder)
        and isinstance(backbone, CausalBackbone)
        and not backbone.uses_mlx(device)
    ):
        backend, heads = shared.serve(backbone, device, precision)
    else:
        backend, heads = backbone.serve(device, precision)
    scheduler = Scheduler(backend, cache_for(backend) if cache_bytes is None else cache_bytes)
    return Model(folder, backbone.renderer, heads, scheduler, folder.ood())


def cache_for(backend: Backend) -> int:
    """Size a prefix cache, as a share of what a card has left once the model is loaded."""
    return int(_CARD_SHARE * getattr(backend, "spare_bytes", 0)) or DEFAULT_CACHE_BYTES
