"""The model or server that a command measures, and the labelled rows to measure it on."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlcd.api.rows import Source, read_families
from rlcd.backbones.registry import open_model
from rlcd.data.columns import Columns
from rlcd.data.evidence import Seen
from rlcd.errors import ModelError
from rlcd.evaluation.remote import Remote, is_url, without_password
from rlcd.model.folder import ROLES, Folder
from rlcd.progress import bar
from rlcd.sampler.loading import load_folder
from rlcd.sampler.model import Model
from rlcd.schema.answers import Answer
from rlcd.schema.examples import Example
from rlcd.schema.questions import Questions


class Subject:
    """A MODEL argument, or a loaded model. `folder` is None for a server."""

    def __init__(self, model: Model | str | os.PathLike[str], args: Namespace) -> None:
        self._loaded, self._args = model if isinstance(model, Model) else None, args
        self._given = model.name if isinstance(model, Model) else os.fspath(model)
        self.name = without_password(self._given) if is_url(self._given) else self._given
        self.folder = None if is_url(self._given) else folder_of(model)

    def questions(self) -> Questions:
        """Give its own questions."""
        return self.folder.manifest.asked if self.folder else self._remote().questions()

    def labelled_rows(self) -> tuple[list[Example], Columns]:
        """Read DATA, with this model's questions and columns unless the flags name others."""
        source = Source.of(vars(self._args))
        if self.folder:
            return read_families(source, self.folder.manifest)
        return read_families(source, None, None if source.questions else self.questions())

    def seen(self) -> list[Seen]:
        """Give its records of the rows that trained it, and of those that calibrated it."""
        return [self.folder.seen(role) for role in ROLES] if self.folder else [Seen(complete=False)]

    def load(self) -> Model:
        """Load a model that is not a server's."""
        assert self.folder
        device, precision = self._args.device, self._args.precision
        return self._loaded or load_folder(self.folder, device, precision, cache_bytes=None)

    def answers(self, rows: Sequence[Example]) -> list[dict[str, Answer]]:
        """Answer each row."""
        stream: Iterator[dict[str, Answer]]
        if self.folder:
            model = self.load()
            stream = (model.answers(*each) for each in model.run(model.requests(rows)))
        else:
            remote = self._remote()
            remote.announce(len(rows))
            stream = remote.answers(rows)
        return list(bar("Answering", len(rows), iterable=stream))

    def _remote(self) -> Remote:
        return Remote(self._given, self._args.api_key, self._args.remote_model)


def folder_of(model: Model | str | os.PathLike[str]) -> Folder:
    """Open a model by its name, or give a loaded one's folder if that still holds it."""
    if not isinstance(model, Model):
        return open_model(model)
    origin = model.folder.origin
    now = open_model(origin.name) if Path(origin.name).is_absolute() else model.folder
    if (now.origin, now.manifest.questions) != (origin, model.manifest.questions):
        raise ModelError(f"{origin.name} has changed since this model was loaded. Load it again.")
    return model.folder
