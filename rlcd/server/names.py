"""A model's pinned name, which says exactly what gave an answer. This module needs no torch."""

import glob
import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rlcd.errors import ModelError
from rlcd.model.folder import Folder
from rlcd.model.hub import Base


def pinned_name(folder: Folder) -> str:
    """Digest what decides a model's answers. Paths and dates stay out, so replicas agree."""
    manifest = folder.manifest
    portable = replace(manifest, base=Base("", manifest.base.revision), created="")
    parts = [folder.origin.revision, ascii(portable)]
    if manifest.format > 1:  # Format 1's names were given out without these, and stay as they are.
        parts.append(ascii([manifest.frame.page_options, manifest.shape, manifest.backbone]))
    if manifest.probe_temperatures:  # Formats 1 and 2 have none.
        parts.append(ascii(manifest.probe_temperatures))
    if manifest.frame.published:
        parts.append(ascii([manifest.frame.template, manifest.frame.bidirectional]))
    return f"{folder.name}@{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:12]}"


def find_pinned(name: str, *places: Path) -> Folder | None:
    """Find the model with exactly this pinned name, in one of some folders or one level below."""
    stem = glob.escape(name.rpartition("@")[0])
    for place in places if stem else ():
        for found in (*glob.glob(stem, root_dir=place), *glob.glob(f"*/{stem}", root_dir=place)):
            with suppress(ModelError, OSError):
                if pinned_name(folder := Folder.read(place / found)) == name:
                    return folder
    return None
