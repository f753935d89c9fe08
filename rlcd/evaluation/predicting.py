"""Running a model over labelled rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from rlcd.calibration.familiarity import MOST_ROWS, fit_clusters
from rlcd.data.evidence import LEAST_FAMILIES, family_numbers, representatives
from rlcd.errors import TooLongError
from rlcd.model.answering import Prediction
from rlcd.model.forest import Tokens, Tree
from rlcd.model.heads import Readout
from rlcd.model.ood import OodCheck
from rlcd.progress import track
from rlcd.sampler.model import Model, Request
from rlcd.schema.answers import Answer
from rlcd.schema.examples import Example, state_hash

_CLUSTERED_TOKENS = 100_000
_LEAST_CLUSTERED = 200


def run(
    model: Model, requests: Iterable[Request], title: str | None
) -> Iterable[tuple[Request, list[np.ndarray]]]:
    """Give each request with its hidden states, under a progress bar."""
    requests = list(requests)
    return track(title, model.run(requests), len(requests), lambda: model.scheduler.tokens_computed)


def predict(
    model: Model, rows: Sequence[Example], title: str, readout: Readout | None = None
) -> list[Prediction]:
    """Give raw predictions for the rows' own questions."""
    return [model.read(*each) for each in run(model, model.requests(rows, readout), title)]


def answer(model: Model, requests: Iterable[Request], title: str) -> list[dict[str, Answer]]:
    """Give calibrated answers."""
    return [model.answers(*each) for each in run(model, requests, title)]


def embed(model: Model, trunks: Sequence[Tokens], title: str | None) -> list[np.ndarray]:
    """Give the embeddings of some states."""
    branches = [tuple(model.manifest.frame.learned)]
    requests = (Request(Tree(trunk, branches), {}) for trunk in trunks)
    return [hidden[0] for _, hidden in run(model, requests, title)]


def cluster(model: Model, rows: Sequence[Example]) -> OodCheck:
    """Cluster the states of a sample of training rows, with at most one of each family."""
    rows = [rows[number] for number in representatives(family_numbers(rows))]
    trunks: list[Tokens] = []
    tokens = 0
    for row in sorted(rows, key=lambda row: state_hash(row.state) % 2**32)[:MOST_ROWS]:
        trunks.append(model.renderer.trunk(model.manifest.conform(row.state)[0]))
        tokens += len(trunks[-1])
        if tokens > _CLUSTERED_TOKENS and len(trunks) >= _LEAST_CLUSTERED:
            break
    states = list(zip(embed(model, trunks, "Embedding"), trunks, strict=True))
    return replace(fit_clusters(states), from_training=True)


def sample_open(
    model: Model, rows: Sequence[Example], most: float = np.inf, tokens: float = np.inf
) -> list[int]:
    """Number some rows that fit the open read-out, up to about a count of rows or of tokens."""
    chosen: list[int] = []
    # Every family gives a row before any gives its second.
    first = set(representatives(family_numbers(rows)).tolist())
    for number in sorted(
        range(len(rows)), key=lambda n: (n not in first, state_hash(rows[n].state))
    ):
        if len(chosen) == most:
            break
        try:
            [request] = model.requests([rows[number]], "open")
        except TooLongError:
            continue
        tokens -= request.tree.size
        if tokens < 0 and len(chosen) >= LEAST_FAMILIES:
            break
        chosen.append(number)
    return chosen


def predict_some(
    model: Model,
    rows: Sequence[Example],
    chosen: Sequence[int],
    title: str,
    readout: Readout | None = None,
) -> list[Prediction]:
    """Predict the `chosen` rows. The others get no logits."""
    found = dict(
        zip(chosen, predict(model, [rows[n] for n in chosen], title, readout), strict=True)
    )
    return [found.get(number, Prediction({})) for number in range(len(rows))]
