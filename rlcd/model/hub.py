"""Finding a model's files, on disk or on the Hugging Face Hub, at a recorded revision."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlcd.errors import ModelError

_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model", "*.yaml"]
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
            return _download(self.name, self.revision)
        if not Path(self.name).is_dir():
            raise ModelError(f"The base {self.name} is gone. Put it back, or use an export.")
        if _digest(Path(self.name)) != self.revision:
            raise ModelError(
                f"The base {self.name} has changed since training. Restore it, or train again."
            )
        return Path(self.name)


def locate(name: str) -> tuple[Path, Base]:
    """Give the folder for a path or a Hub name, and the record by which to find it again."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path, Base(str(path.resolve()), _digest(path))
    # A mistyped path must not be sent to the Hub as a name.
    if len(path.parts) != 2 or path.parts[0] == "checkpoints" or Path(path.parts[0]).exists():
        raise ModelError(f"{name}: there is no such model folder. A Hub name reads owner/name.")
    folder = _download(name, None)
    return folder, Base(name, folder.name)


def _download(name: str, revision: str | None) -> Path:
    import httpx
    from huggingface_hub import snapshot_download

    def snapshot(offline: bool) -> Path:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=_FILES, local_files_only=offline
            )
        )

    with suppress(OSError, ValueError):
        folder = snapshot(offline=True)
        if any(folder.glob("**/*.safetensors")) and any(folder.glob("tokenizer*")):
            return folder
    try:
        return snapshot(offline=False)
    except (OSError, ValueError, httpx.HTTPError) as error:
        reason = str(error).strip().splitlines()[0]
        raise ModelError(f"{name}: no such folder, and the Hub did not give it: {reason}") from None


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
