"""What rlcd asks of a base model. `registry.py` lists the backbones that implement it."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from rlcd.model.folder import Folder
from rlcd.model.forest import Pack, Tokens, Tree
from rlcd.model.heads import Heads
from rlcd.model.manifest import Manifest
from rlcd.model.prompt import Frame, Renderer

if TYPE_CHECKING:
    from torch import Tensor, device

PrefixReuse = Literal["none", "whole", "partial"]


class Prefix(Protocol):
    """What a back end remembers of a trunk. It never changes once made."""

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""


class Work(NamedTuple):
    """A tree, the prefix whose first `tree.past` tokens precede it, and whether to keep it."""

    tree: Tree
    past: Prefix | None = None
    keep: bool = False


class Backend(Protocol):
    """The serving pass, which runs forests. One thread at a time may call it.

    With `slicing`, a tree may be spread over several passes. `prefix_reuse` says how much of a kept
    prefix a later tree can start from. A pass takes at most `pack_trees` trees, and is most
    efficient near `pack_tokens` tokens. An `accelerated` one leaves the processor free meanwhile.
    """

    slicing: bool
    accelerated: bool
    prefix_reuse: PrefixReuse
    pack_tokens: int
    pack_trees: int

    @property
    def description(self) -> str:
        """The device and the precision, for people."""

    def run(self, work: Sequence[Work]) -> tuple[np.ndarray, list[Prefix | None]]:
        """Give each branch's last hidden state, [branches, hidden] in fp32, and the kept prefixes.

        A kept prefix covers a tree's past and its trunk. A tree may lack a trunk, or branches.
        """

    def warm_up(self) -> None:
        """Do now whatever would make the first requests slow."""


class Adaptation(NamedTuple):
    """Which weights learn, and how their steps run. The fields follow the recipe's keys."""

    rank: int = 16
    frozen_share: float = 0.0
    checkpointing: bool = False
    compiled: bool = False
    static: bool = False
    sharded: bool = False


class Trainable(Protocol):
    """The trainable pass. `module` is a torch module, and `heads` are the starting model's."""

    module: Any
    heads: Heads

    def adapt(self, how: Adaptation) -> None:
        """Give `module` the weights that are to learn. A second call changes nothing."""

    def expect(self, trees: Sequence[Tree]) -> int:
        """Run frozen layers once for trees that will recur, and count the tokens that took."""

    def hidden(self, pack: Pack, depth: float | None = None) -> tuple["Tensor", "Tensor | None"]:
        """Give [branches, hidden]; with a `depth`, also [tokens, hidden] that far up the layers.

        A pass with gradients must have its backward pass before the next one.
        """

    def word_vectors(self, texts: Sequence[Tokens]) -> np.ndarray:
        """Give the direction [texts, hidden] in which a state lies if each text describes it."""

    def save(self, state: dict[str, "Tensor"], path: Path) -> None:
        """Write the weights of a state dict of `module`, which may have been gathered."""


class Costs(Protocol):
    """What training a backbone takes. `width` is the size of its hidden states.

    `recordable` lists the methods whose steps can be replayed from graphs.
    """

    width: int
    recordable: Collection[str]

    def memory(
        self, method: str, precision: str, tokens: int, checkpointing: bool, shards: int = 1
    ) -> float:
        """Estimate one process's peak bytes for a pack of `tokens`."""

    def flops_per_token(self, context: float, method: str | None = None) -> float:
        """Count the useful operations for a token that sees `context` others; no method infers."""


class Backbone(Protocol):
    """One folder's base model. Nothing else knows how its weights are stored.

    `families` names the bases that it takes, by their `model_type`. `open_questions` are the types
    of question that it can answer without a learned head. With `starts_from_probe`, new heads are
    first fitted to its frozen embeddings. `fixed` holds the settings that take only one value.
    """

    families: ClassVar[Mapping[str, str]]
    open_questions: frozenset[str]
    starts_from_probe: bool
    fixed: ClassVar[Mapping[str, Any]]

    def __init__(self, folder: Folder) -> None:
        """Take an opened folder, and read no weights yet."""

    @staticmethod
    def frame(path: Path) -> Frame:
        """Give an untrained base's fixed tokens, or refuse it with a `ModelError`."""

    @property
    def renderer(self) -> Renderer:
        """The renderer that training and serving share."""

    def costs(self) -> Costs:
        """Describe what training takes."""

    def defaults(self, rows: int) -> dict[str, Any]:
        """Give the settings for so many rows that differ from those in `training/defaults.py`."""

    def adapter(self) -> tuple[str, int, range] | None:
        """Give the method and the rank of any adapter, and the top layers that it covers."""

    def after_training(self, method: str) -> Manifest:
        """Give the folder's manifest, saying where the weights lie once `method` has tuned them."""

    def retuned_heads(self, backend: Backend, heads: Heads) -> Heads:
        """Adjust the heads' rows for open questions to weights that have just been tuned."""

    def serve(self, device: str, precision: str) -> tuple[Backend, Heads]:
        """Load the serving pass, and refuse it unless it gives what a plain pass gives."""

    def train(self, device: "device", precision: str, method: str, sharded: bool) -> Trainable:
        """Load the trainable pass, and check it likewise."""

    def check_export(self, target: str, bits: int | str | None) -> None:
        """Refuse an export that it cannot make."""

    def export(self, path: Path, target: str, bits: int | str | None, heads: Heads) -> Manifest:
        """Write weights, heads and a tokenizer that need no other folder, and say what they are."""
