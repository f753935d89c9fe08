"""Running a model over held-out rows, and giving it all that they decide."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rlcd.data.split import Split, halve
from rlcd.model.forest import Tree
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


def run_rows(
    model: Model, rows: Sequence[Example], title: str | None, readout: Readout | None = None
) -> Passes:
    """Run rows through the backbone, whose results no calibration changes."""
    return list(bar(title, len(rows), iterable=model.run(model.requests(rows, readout))))


def logits_of(model: Model, passes: Passes) -> Logits:
    """Give the raw logits of some passes."""
    return [model.logits(*each) for each in passes]


def gists_of(passes: Passes) -> list[np.ndarray]:
    """Give the gists of the passes that asked a known question."""
    return [hidden[request.gist] for request, hidden in passes if request.gist is not None]


def survey_rows(model: Model, rows: Sequence[Example]) -> Territory:
    """Map the states of a sample of rows."""

    def sample() -> Iterator[Request]:
        tokens, branches = 0, [tuple(model.manifest.frame.learned)]
        for number, row in enumerate(sorted(rows, key=lambda row: state_hash(row.state) % 2**32)):
            if number == SURVEY_ROWS or (tokens > _SURVEY_TOKENS and number >= _LEAST_SURVEYED):
                return
            tree = Tree(model.renderer.trunk(row.state), branches)
            tokens += tree.size
            yield Request(tree, {}, gist=0)

    requests = list(sample())
    return survey(gists_of(list(bar("Surveying", len(requests), iterable=model.run(requests)))))


def refit(model: Model, split: Split, max_error: float) -> list[dict[str, Answer]]:
    """Calibrate `model` and bound its territory, then find its thresholds on the test rows.

    Labels that people chose to report help to fit, but then nothing counts as measured.
    Gives its answers to the test rows.
    """
    held = run_rows(model, split.calibration, "Calibrating")
    tests = run_rows(model, split.test, "Testing")
    model.territory = _territory(model, split.train, gists_of(held))
    longest = max([model.manifest.longest_state, *(len(r.tree.trunk) for r, _ in held + tests)])
    manifest = calibrate(model.manifest, split.calibration, logits_of(model, held))
    model.adopt(replace(manifest, longest_state=longest))
    familiar = [
        [model.logits(*each) if model.is_familiar(*each) else {} for each in passes]
        for passes in (held, tests)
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
    if territory and np.mean([territory.holds(gist) for gist in held]) >= 0.9:
        return bounded(territory, [territory.distance(gist) for gist in held])
    return survey_unseen(held)
