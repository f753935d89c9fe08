"""From `[NAME=]MODEL` arguments to models in service, which share a device and what they can."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlcd.backbones.registry import open_model
from rlcd.errors import InputError
from rlcd.progress import say
from rlcd.sampler.batcher import pass_runner
from rlcd.sampler.loading import SharedBases, base_key, load_folder
from rlcd.schema.content import describe
from rlcd.server.served import Served

_NAME = re.compile(r"\w[\w.-]*")


def name_models(arguments: Sequence[str]) -> dict[str, str]:
    """Give each MODEL by its NAME, or else by its last part, which for a link is the link's."""
    sources: dict[str, str] = {}
    for argument in arguments:
        name, source = _split(argument)
        if name in sources:
            raise InputError(
                f"{sources[name]} and {source} would both be called {describe(name)}. "
                "Give each its own name, as NAME=MODEL."
            )
        sources[name] = source
    return sources


def _split(argument: str) -> tuple[str, str]:
    path = Path(argument).expanduser()
    if path.is_dir():  # Its own name may hold an equals sign, as in runs/rank=8.
        return os.path.basename(os.path.abspath(path)), argument
    name, sign, source = argument.partition("=")
    if not sign or "/" in name:
        return Path(argument.partition("@")[0]).name, argument
    if not (_NAME.fullmatch(name) and source):
        raise InputError(
            f"{argument}: expected MODEL or NAME=MODEL, where NAME has only letters, digits and _.-"
        )
    return name, source


class Loader:
    """Loads the model of a name, at the start and for each reload. One thread at a time calls it.

    The models divide `cache_bytes` evenly, so that none can push out another's prefixes. With None,
    they divide what suits the device.
    """

    def __init__(
        self,
        sources: Mapping[str, str],
        device: str,
        precision: str,
        cache_bytes: int | None,
        queue_tokens: int | None = None,
        strict: bool = False,
    ) -> None:
        self._sources = sources
        self._settings = device, precision, cache_bytes
        self._serving = queue_tokens, strict, pass_runner()
        self._bases = SharedBases()
        # All are opened before any is loaded, so a mistyped one fails at once.
        self._opened = {name: open_model(source) for name, source in sources.items()}
        self._keys = {name: base_key(folder) for name, folder in self._opened.items()}

    def __call__(self, name: str) -> Served:
        say(f"Loading {self._sources[name]}.")
        folder = self._opened.pop(name, None) or open_model(self._sources[name])
        key, others = base_key(folder), [k for other, k in self._keys.items() if other != name]
        # An adapter that has its base to itself is merged into it, which is faster.
        shared = self._bases if key and key in others else None
        model = load_folder(folder, *self._settings, shared=shared)
        model.scheduler.cache.capacity //= len(self._sources)
        served = Served(model, *self._serving)
        self._keys[name] = key
        return served
