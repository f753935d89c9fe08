"""Finding a model's files, on disk or on the Hugging Face Hub, at a recorded revision."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlcd.data.files import hub_reason
from rlcd.errors import ModelError
from rlcd.model.published import DECISION_CONFIG, READOUT, read_published
from rlcd.progress import say

_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.yaml", "rlcd.onnx"]
# What a base cannot do without, where its repository has it. transformers caches little more.
_NEEDED = [
    "rlcd.json",
    "config.json",
    DECISION_CONFIG,
    READOUT,
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
]
_COMMIT = re.compile(r"[0-9a-f]{40}")
_PATIENCE_SECONDS = 10
_SAMPLES, _SAMPLE_BYTES = 256, 65_536


@dataclass(frozen=True)
class Base:
    """A Hub name and its commit, or a folder's path and a digest of its weights."""

    name: str
    revision: str

    @property
    def public_name(self) -> str:
        """Its name, without the path to it on somebody's machine."""
        return Path(self.name).name if Path(self.name).is_absolute() else self.name

    def fetch(self) -> Path:
        """Give the folder of exactly this revision."""
        if not Path(self.name).is_absolute():
            return _cached(self.name, self.revision) or _download(self.name, self.revision)
        if not Path(self.name).is_dir():
            raise ModelError(f"The base {self.name} is gone. Put it back, or use an export.")
        if _digest(Path(self.name)) != self.revision:
            raise ModelError(
                f"The base {self.name} has changed since training. Restore it, or train again."
            )
        return Path(self.name)


def locate(name: str) -> tuple[Path, Base]:
    """Give the folder for a path or a Hub name, and the record by which to find it again.

    `owner/name` is taken from the cache if it is there. `owner/name@revision` names a commit, or
    asks the Hub where a branch or a tag now stands.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        return path, Base(str(path.resolve()), _digest(path))
    repository, at, revision = name.partition("@")
    parts = Path(repository).expanduser().parts
    # A mistyped path must not be sent to the Hub as a name.
    if (
        len(parts) != 2
        or parts[0] == "checkpoints"
        or Path(parts[0]).exists()
        or (at and not revision)
    ):
        raise ModelError(
            f"{name}: there is no such model folder. "
            "A Hub name reads owner/name or owner/name@revision."
        )
    folder = _cached(repository, revision or "main")
    if folder is None:
        folder = _download(repository, revision or "main", read_published)
    elif revision and not _COMMIT.fullmatch(revision):
        try:
            folder = _download(repository, revision, read_published)
        except ModelError as error:
            say(f"{error}\nUsing commit {folder.name[:12]} from the cache.")
    return folder, Base(repository, folder.name)


def _cached(name: str, revision: str) -> Path | None:
    """Give a revision's folder if the cache holds enough of it. This uses no network."""
    with suppress(OSError, ValueError, KeyError):
        folder = _snapshot(name, revision, _NEEDED, offline=True)
        if (folder / "rlcd.json").exists():
            folder = _snapshot(name, revision, _FILES, offline=True)
            if (folder / "adapter/adapter_model.safetensors").exists():
                return folder
        # Older caches have no list of the repository's files to be checked against.
        index = folder / "model.safetensors.index.json"
        shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else []
        if all(any(folder.glob(each)) for each in {"*.safetensors", "tokenizer*", *shards}):
            return folder
    return None


def _download(name: str, revision: str, check: Callable[[Path], object] | None = None) -> Path:
    """Fetch a revision. `check` sees any decision config first, and may refuse the rest."""
    from huggingface_hub import HfApi

    try:
        commit = revision
        if not _COMMIT.fullmatch(revision):
            found = HfApi().model_info(name, revision=revision, timeout=_PATIENCE_SECONDS)
            commit = found.sha or revision
        if check:
            check(_snapshot(name, commit, [DECISION_CONFIG]))
        # By commit first: a name that moved before its files came would strand the old copy.
        folder = _snapshot(name, commit, _FILES)
        return folder if commit == revision else _snapshot(name, revision, _FILES)
    except ModelError:
        raise
    except Exception as error:  # The libraries beneath it share no narrower class.
        reason = hub_reason(error)
        raise ModelError(
            f"{name}@{revision}: not a folder, and the Hub did not give it: {reason}"
        ) from None


def _snapshot(name: str, revision: str, files: list[str], offline: bool = False) -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(name, revision=revision, allow_patterns=files, local_files_only=offline)
    )


def _digest(folder: Path) -> str:
    """Hash evenly spaced samples of the weights, which takes moments even for a large model."""
    digest = hashlib.sha256()
    patterns = "*.safetensors", "adapter/*.safetensors", "config.json"
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(offset)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
