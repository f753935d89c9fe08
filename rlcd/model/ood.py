"""The out-of-distribution check: how far a state lies from those that a model was made for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rlcd.model.forest import Tokens


def entropy(probabilities: np.ndarray) -> np.ndarray:
    """Say how widely answers [..., options] are spread, in nats."""
    return -(probabilities * np.log(probabilities.clip(1e-300))).sum(-1)


@dataclass(frozen=True)
class OodCheck:
    """Clusters of embeddings. A state's embedding is the hidden state that learned heads read.

    The distance to the nearest of `centres` [clusters, hidden] is Mahalanobis's, squared. Its
    matrix is `(I - slack.T @ slack) / unit`, where `slack` [directions, hidden] holds the
    directions in which familiar states vary. A state further off than `limit` is unfamiliar.

    Gibberish lands amid the clusters, so a state's tokens are checked too. Leaving out the
    `boilerplate` that nearly all states have, a share of `least_known` must be `known_tokens`.

    Clusters that are not `from_training` were made of the rows of a calibration.
    """

    centres: np.ndarray
    slack: np.ndarray
    unit: float = 1.0
    limit: float = np.inf
    known_tokens: frozenset[int] = frozenset()
    boilerplate: frozenset[int] = frozenset()
    least_known: float = 0.0
    from_training: bool = False

    def distance(self, embedding: np.ndarray) -> float:
        """Give one embedding's distance, which is about 1 for a typical training state."""
        # Unlike a matrix product, vecdot wakes no BLAS threads, which would spin against torch's.
        point = embedding / np.sqrt(np.vecdot(embedding, embedding))
        near, squares = self._near
        loose = np.vecdot(self.slack, point)
        gaps = squares - 2 * np.vecdot(near, point)
        return float(1 - np.vecdot(loose, loose) + gaps.min()) / self.unit

    def known_share(self, trunk: Tokens) -> float:
        """Give the share of a state's distinct tokens that familiar states use."""
        own = set(trunk) - self.boilerplate
        return len(own & self.known_tokens) / max(1, len(own))

    def holds(self, embedding: np.ndarray, trunk: Tokens) -> bool:
        """Say whether a state is familiar."""
        return (
            self.distance(embedding) <= self.limit and self.known_share(trunk) >= self.least_known
        )

    @cached_property
    def _near(self) -> tuple[np.ndarray, np.ndarray]:
        near = self.centres - self.centres @ self.slack.T @ self.slack
        return near, (near * self.centres).sum(1)
