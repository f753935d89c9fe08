"""Running a model over held-out rows, and giving it all that they decide."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rlcd.data.split import Split, halve
from rlcd.model.forest import Tokens, Tree
from rlcd.model.heads import Readout
from rlcd.model.territory import Territory
from rlcd.progress import bar
from rlcd.quality.baselines import constant_answers
from rlcd.quality.figures import measure
from rlcd.quality.fitting import LEAST_ROWS, Logits, calibrate, certify, keep_evidence
from rlcd.quality.survey import SURVEY_ROWS, bounded, survey, survey_unseen
from rlcd.sampler.model import Model, Request
from rlcd.schema.answers import Answer
from rlcd.schema.examples import Example, state_hash

_SURVEY_TOKENS = 100_000
_LEAST_SURVEYED = 200

Passes = list[tuple[Request, list[np.ndarray]]]


def run_requests(model: Model, requests: Sequence[Request], title: str | None) -> Passes:
    """Run requests through the backbone, whose results no calibration changes."""
    return list(bar(title, len(requests), iterable=model.run(requests)))


def run_rows(
    model: Model, rows: Sequence[Example], title: str | None, readout: Readout | None = None
) -> Passes:
    """Run rows' own questions."""
    return run_requests(model, list(model.requests(rows, readout)), title)


def logits_of(model: Model, passes: Passes) -> Logits:
    """Give the raw logits of some passes."""
    return [model.logits(*each) for each in passes]


def gists_of(passes: Passes) -> list[np.ndarray]:
    """Give the gists of the passes that asked a known question."""
    return [hidden[request.gist] for request, hidden in passes if request.gist is not None]


def run_gists(model: Model, trunks: Sequence[Tokens], title: str | None) -> list[np.ndarray]:
    """Give the gists of some states."""
    branches = [tuple(model.manifest.frame.learned)]
    requests = [Request(Tree(trunk, branches), {}, gist=0) for trunk in trunks]
    return gists_of(run_requests(model, requests, title))


def survey_rows(model: Model, rows: Sequence[Example]) -> Territory:
    """Map the states of a sample of rows."""
    trunks: list[Tokens] = []
    tokens = 0
    for row in sorted(rows, key=lambda row: state_hash(row.state) % 2**32)[:SURVEY_ROWS]:
        trunks.append(model.renderer.trunk(row.state))
        tokens += len(trunks[-1])
        if tokens > _SURVEY_TOKENS and len(trunks) >= _LEAST_SURVEYED:
            break
    return survey(run_gists(model, trunks, "Surveying"))


def refit(model: Model, split: Split, max_error: float) -> list[dict[str, Answer]]:
    """Calibrate `model` and bound its territory, then find its thresholds on the test rows.

    Labels that people chose to report help to fit, but then nothing counts as measured.
    Gives its answers to the test rows.
    """
    held = run_rows(model, split.calibration, "Calibrating")
    tests = run_rows(model, split.test, "Testing")
    model.territory = _territory(model, split.train, gists_of(held))
    longest = max([model.manifest.longest_state, *(len(r.tree.trunk) for r, _ in held + tests)])
    logits = logits_of(model, held), logits_of(model, tests)
    manifest = calibrate(model.manifest, split.calibration, logits[0])
    model.adopt(replace(manifest, longest_state=longest))
    familiar = [
        [given if model.is_familiar(*each) else {} for each, given in zip(*both, strict=True)]
        for both in zip((held, tests), logits, strict=True)
    ]
    model.adopt(certify(model.manifest, split, familiar[0], familiar[1], max_error))
    return [model.answers(*each) for each in tests]


def recalibrate(model: Model, rows: Sequence[Example], max_error: float) -> dict[str, Any]:
    """Refit `model` on half of some rows that it never trained on, and measure it on the rest."""
    held = keep_evidence(halve(rows))
    answers = refit(model, held, max_error)
    guess = constant_answers(held.test, model.manifest.questions)
    return measure(held.test, answers, {"constant guess": guess})


def _territory(model: Model, train: Sequence[Example], held: list[np.ndarray]) -> Territory | None:
    if len(held) < LEAST_ROWS:  # Then no question is measured, so none is trusted anywhere.
        return None
    territory = survey_rows(model, train) if train else model.territory
    # A map made from many training rows is sharper, unless the workload has moved off it.
    if territory:
        distances = [territory.distance(gist) for gist in held]
        if np.mean(np.array(distances) <= territory.limit) >= 0.9:
            return bounded(territory, distances)
    return survey_unseen(held)
