"""An encoder's serving pass, on whatever runs its network."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from rlcd.backbones.encoder.reading import Texts, branch_vectors, option_texts
from rlcd.backbones.protocol import Prefix, PrefixReuse, Work
from rlcd.model.forest import Tokens
from rlcd.model.prompt import Frame

Network = Callable[[Sequence[Tokens]], np.ndarray]
"""Gives each framed sequence's pooled hidden state, [sequences, hidden] in fp32."""

_CACHED_OPTIONS = 20_000


class EncoderBackend:
    """Implements `Backend`. Every token sees every other, so no start of a state can be reused."""

    slicing, accelerated, pack_trees = False, False, 1024
    prefix_reuse: PrefixReuse = "none"

    def __init__(
        self, network: Network, frame: Frame, window: int, description: str, pack_tokens: int
    ) -> None:
        self._network, self._frame, self._window = network, frame, window
        self.description, self.pack_tokens = description, pack_tokens
        self._options: OrderedDict[tuple[int, ...], np.ndarray] = OrderedDict()

    def embed(self, texts: Sequence[Tokens]) -> np.ndarray:
        """Give each rendered text's embedding, of length 1."""
        cut = Texts.of(texts, self._frame, self._window)
        passes = np.cumsum([len(piece) for piece in cut.pieces]) // (2 * self.pack_tokens)
        edges = [0, *np.flatnonzero(np.diff(passes)) + 1, len(passes)]
        pooled = np.concatenate([self._network(cut.pieces[a:b]) for a, b in pairwise(edges)])
        sums = np.add.reduceat(pooled, np.searchsorted(cut.owners, np.arange(len(texts))))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def run(self, work: Sequence[Work]) -> tuple[np.ndarray, list[Prefix | None]]:
        trees = [each.tree for each in work]
        wanted = option_texts(trees)
        new = [text for text in wanted if text not in self._options]
        embedded = self.embed([*(tree.trunk for tree in trees), *new])
        self._options.update(zip(new, embedded[len(trees) :].copy(), strict=True))
        hidden = np.stack(branch_vectors(trees, embedded[: len(trees)], self._options))
        for text in wanted:
            self._options.move_to_end(text)
        while len(self._options) > _CACHED_OPTIONS:
            self._options.popitem(last=False)
        return hidden, [None] * len(work)

    def warm_up(self) -> None:
        self.embed([[0] * 16, [0] * 64])
