"""Everything that held-out rows decide: read-outs, calibration and thresholds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rlcd.data.split import Split, halve
from rlcd.model.folder import Manifest
from rlcd.model.heads import Calibration, KnownQuestion, Readout
from rlcd.progress import bar
from rlcd.quality.baselines import constant_answers
from rlcd.quality.calibration import ABSENT, Sample, fit_calibration
from rlcd.quality.figures import measure
from rlcd.quality.metrics import Outcomes, stack
from rlcd.quality.thresholds import find_thresholds
from rlcd.sampler.model import Model, Request
from rlcd.schema.examples import Example, Label

LEAST_ROWS = 20
"""A question counts as measured with this many calibration rows, and as many test rows."""

_ONE_OFF = ""  # No question has this id.
# A learned head has fitted its own biases. A base may favour an answer code by a wide margin.
_OFFSET_SPREAD: dict[Readout, float] = {"learned": 0.2, "open": 2.0}

Passes = list[tuple[Request, list[np.ndarray]]]


def run_rows(
    model: Model, rows: Sequence[Example], title: str | None, readout: Readout | None = None
) -> Passes:
    """Run rows through the backbone, whose results no calibration changes."""
    return list(bar(title, len(rows), iterable=model.run(model.requests(rows, readout))))


def choose_readouts(model: Model, rows: Sequence[Example], names: Collection[str]) -> Manifest:
    """Give each named question the read-out with the lower log loss, once both are calibrated."""
    losses: dict[str, dict[Readout, float]] = defaultdict(dict)
    for readout, spread in _OFFSET_SPREAD.items():
        samples = _samples(model, rows, run_rows(model, rows, f"Trying {readout}", readout))
        samples = {name: sample for name, sample in samples.items() if name in names}
        for name, calibration in fit_calibration(samples, spread).items():
            # Fresh offsets flatter a read-out by about half a nat each, so they pay that back.
            price = len((calibration.offsets or [])[1:]) * min(1.0, spread)
            losses[name][readout] = (
                _outcomes(samples[name], calibration, False).log_loss.sum() + price
            )
    questions = dict(model.manifest.questions)
    for name, loss in losses.items():
        # Open questions cost far more to serve, so they must win by a few nats.
        chosen: Readout = "open" if loss["open"] + 2 < loss["learned"] else "learned"
        questions[name] = replace(questions[name], readout=chosen)
    return replace(model.manifest, questions=questions)


def keep_evidence(split: Split) -> Split:
    """Drop the held-out labels that people chose to report, wherever enough others remain."""
    halves = split.calibration, split.test
    counts = [
        Counter(n for row in rows for n in row.labels if row.is_evidence(n)) for rows in halves
    ]
    enough = {name for name, count in (counts[0] & counts[1]).items() if count >= LEAST_ROWS}
    return Split(split.train, *(only_evidence(rows, enough) for rows in halves))


def only_evidence(rows: Sequence[Example], names: Collection[str] | None = None) -> list[Example]:
    """Drop the labels that people chose to report, of the named questions or of all."""

    def labels(row: Example) -> dict[str, Label]:
        spared = row.labels.keys() - (row.labels if names is None else names)
        return {n: y for n, y in row.labels.items() if n in spared or row.is_evidence(n)}

    return [replace(row, labels=kept) for row in rows if (kept := labels(row))]


def refit(model: Model, split: Split, max_error: float) -> Passes:
    """Calibrate `model` on the calibration rows, and find its thresholds on the test rows.

    Earlier guarantees are dropped, as they were measured on other weights or another workload.
    Labels that people chose to report help to fit, but then nothing counts as measured.
    Gives the test rows' passes, for the report.
    """
    passes = run_rows(model, split.calibration, "Calibrating")
    tests = run_rows(model, split.test, "Testing")
    fitting, testing = (
        _samples(model, split.calibration, passes),
        _samples(model, split.test, tests),
    )
    known = model.manifest.questions
    fitted: dict[str, Calibration] = {}
    for readout, spread in _OFFSET_SPREAD.items():
        chosen = {k: v for k, v in fitting.items() if k in known and known[k].readout == readout}
        fitted |= fit_calibration(chosen, spread)
    one_off = fit_calibration({k: v for k, v in fitting.items() if k == _ONE_OFF}, 0.0)

    biased = {
        match.name
        for row, (request, _) in zip(split.calibration + split.test, passes + tests, strict=True)
        for name in row.labels
        if not row.is_evidence(name) and (match := request.readings[name].match)
    }

    def settle(name: str, old: KnownQuestion) -> KnownQuestion:
        calibration = fitted.get(name, old.calibration)
        new = replace(old, calibration=calibration, measured=False, thresholds=None)
        samples = [each[name] for each in (fitting, testing) if name in each]
        if (
            name in biased
            or len(samples) < 2
            or min(len(sample.labels) for sample in samples) < LEAST_ROWS
        ):
            return new
        proposing, tested = (
            _outcomes(s, calibration, old.question.type == "noul") for s in samples
        )
        return replace(new, measured=True, thresholds=find_thresholds(proposing, tested, max_error))

    lengths = [len(request.tree.trunk) for request, _ in passes + tests]
    model.adopt(
        replace(
            model.manifest,
            questions={name: settle(name, each) for name, each in known.items()},
            open_temperature=one_off[_ONE_OFF].temperature
            if one_off
            else model.manifest.open_temperature,
            longest_state=max([model.manifest.longest_state, *lengths]),
            max_error=max_error,
        )
    )
    return tests


def recalibrate(model: Model, rows: Sequence[Example], max_error: float) -> dict[str, Any]:
    """Refit `model` on half of some rows that it never trained on, and measure it on the rest."""
    held = keep_evidence(halve(rows))
    answers = [model.answers(*each) for each in refit(model, held, max_error)]
    guess = constant_answers(held.test, model.manifest.questions)
    return measure(held.test, answers, {"constant guess": guess})


def _samples(model: Model, rows: Sequence[Example], passes: Passes) -> dict[str, Sample]:
    """Gather logits and labels by known question, in its own order of options."""
    found = defaultdict(list)
    for example, (request, hidden) in zip(rows, passes, strict=True):
        logits = model.logits(request, hidden)
        for name, label in example.labels.items():
            match = request.readings[name].match
            if match is None or match.whole:
                positions = match.positions if match else list(range(len(label)))
                order, judged = np.argsort(positions), [*positions, -1][example.judged(name)]
                entry = logits[name][order], np.array(label)[order], judged
                found[match.name if match else _ONE_OFF].append(entry)
    columns = {name: tuple(zip(*entries, strict=True)) for name, entries in found.items()}
    return {k: Sample(stack(z, ABSENT), stack(y), np.array(j)) for k, (z, y, j) in columns.items()}


def _outcomes(sample: Sample, calibration: Calibration, noul: bool) -> Outcomes:
    rows = np.arange(len(sample.labels))
    return Outcomes(rows, calibration.apply(sample.logits), sample.labels, sample.judged, noul)
