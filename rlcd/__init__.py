"""Turn labelled decisions into a local, calibrated decision model."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from rlcd.errors import InputError, ModelError, RlcdError, TooLongError
from rlcd.schema.answers import TypedAnswer as Answer
from rlcd.schema.questions import Choice, Noul, Score
from rlcd.startup import collector_paused as _collector_paused

if TYPE_CHECKING:
    from rlcd.api.calibrate import calibrate
    from rlcd.api.classifier import Classifier
    from rlcd.api.evaluate import evaluate
    from rlcd.api.export import export
    from rlcd.sampler.loading import load
    from rlcd.sampler.model import Model
    from rlcd.training.keywords import Settings
    from rlcd.training.run import train

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Choice",
    "Classifier",
    "InputError",
    "Model",
    "ModelError",
    "Noul",
    "RlcdError",
    "Score",
    "Settings",
    "TooLongError",
    "calibrate",
    "evaluate",
    "export",
    "load",
    "train",
]

# Hugging Face libraries report their use unless told not to.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
# oneDNN keeps a kernel for each shape it meets, and packs come in ever new shapes.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
os.environ.setdefault("LRU_CACHE_CAPACITY", "256")

# No package of ours may have one of these names, or importing it would replace the function.
_HEAVY = {
    "Classifier": "api.classifier",
    "Model": "sampler.model",
    "Settings": "training.keywords",
    "calibrate": "api.calibrate",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "load": "sampler.loading",
    "train": "training.run",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        """Import the names that need large libraries on first use."""
        if name not in _HEAVY:
            raise AttributeError(f"module 'rlcd' has no attribute {name!r}")
        with _collector_paused():
            globals()[name] = getattr(importlib.import_module(f"rlcd.{_HEAVY[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
