"""Choosing between a question's two read-outs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from rlcd.calibration.samples import Vectors, gather
from rlcd.calibration.temperatures import OFFSET_SPREAD, fit_calibration
from rlcd.model.heads import Readout
from rlcd.model.manifest import Manifest
from rlcd.schema.examples import Example


def choose_readouts(
    manifest: Manifest,
    rows: Sequence[Example],
    tried: Mapping[Readout, Vectors],
    names: Collection[str],
) -> Manifest:
    """Give each named question the read-out with the lower log loss, once both are calibrated."""
    questions = dict(manifest.questions)
    for name, lead in open_leads(manifest, rows, tried, names).items():
        # Open questions cost far more to serve, so they must win by a few nats.
        questions[name] = replace(questions[name], readout="open" if lead > 2 else "learned")
    return replace(manifest, questions=questions)


def open_leads(
    manifest: Manifest,
    rows: Sequence[Example],
    tried: Mapping[Readout, Vectors],
    names: Collection[str],
) -> dict[str, float]:
    """Give the nats by which each named question's open read-out beats its learned one."""
    losses: dict[str, dict[Readout, float]] = defaultdict(dict)
    for readout, spread in OFFSET_SPREAD.items():
        samples = gather(manifest.questions, rows, tried[readout])[0]
        samples = {name: sample for name, sample in samples.items() if name in names}
        for name, calibration in fit_calibration(samples, spread).items():
            # Fresh offsets flatter a read-out by up to a nat each, so they pay that back.
            price = len((calibration.offsets or [])[1:]) * min(1.0, spread) ** 2
            outcomes = (
                samples[name]._replace(values=calibration.apply(samples[name].values)).outcomes()
            )
            losses[name][readout] = outcomes.per_family(outcomes.log_loss).sum() + price
    return {name: loss["learned"] - loss["open"] for name, loss in losses.items()}
