"""What an export asks of the runtime that it is made for."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from rlcd.model.folder import Folder
from rlcd.sampler.model import Model, Request
from rlcd.schema.examples import Example

Temperatures = Mapping[str, float]
"""A temperature for each type of question."""

TYPES = "noul", "choice", "score"


class Runtime(Protocol):
    """Another program's prompts and files. It refuses a model that it cannot run.

    Each of `groups` holds the types that must share a temperature. `usage` has the lines that start
    it on the folder `{path}`, and `notes` say what else its users must know.
    """

    name: str
    groups: list[list[str]]
    usage: list[str]
    notes: list[str]

    def round(self, model: Any) -> None:
        """Round a merged torch model's weights as the runtime will hold them."""

    def requests(self, model: Model, rows: Sequence[Example]) -> Iterator[Request]:
        """Prepare rows for the open copy, with the tokens that the runtime will give it."""

    def write(self, copy: Folder, path: Path, temperatures: Temperatures) -> None:
        """Write the runtime's files from the open copy."""
