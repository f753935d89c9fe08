"""A model's predictions for a run's held-out rows, from which everything is then fitted."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rlcd.calibration.readouts import choose_readouts, open_leads
from rlcd.calibration.samples import Vectors
from rlcd.data.evidence import LEAST_FAMILIES
from rlcd.data.feedback import awaits_verdict, judge
from rlcd.data.split import Split
from rlcd.evaluation.predicting import answer, cluster, predict, sample_open
from rlcd.evaluation.rewording import rewording_notes
from rlcd.model.answering import Prediction
from rlcd.model.heads import Readout
from rlcd.model.manifest import Manifest
from rlcd.model.ood import OodCheck
from rlcd.sampler.model import Model
from rlcd.schema.answers import Answer
from rlcd.schema.examples import Example
from rlcd.training.plan import FIRST_TRIAL_ROWS, TRIAL_TOKENS, Plan

READOUTS: tuple[Readout, ...] = ("learned", "open")
_FAR_BEHIND = 10  # Nats, over all the questions.


class HeldOut(NamedTuple):
    """What `fit` takes, and any notes for the summary."""

    manifest: Manifest
    predictions: list[Prediction]
    rows: Split
    clusters: OodCheck | None = None
    notes: Sequence[str] = ()
    chosen: Collection[str] = ()


def predict_held_out(plan: Plan, model: Model) -> HeldOut:
    """Choose the read-outs of a tuned model, and predict with them."""
    rows, notes = plan.rows, list[str]()
    rows = replace(rows, held_out=_judged(model, rows.held_out))
    if chosen := plan.taught if plan.settings.readout == "auto" else set():
        manifest, notes = with_better_readouts(plan, *_try_readouts(plan, model, rows.held_out))
        model = model.with_manifest(manifest)
    clusters = cluster(model, rows.train) if rows.held_out and plan.taught else None
    return HeldOut(
        model.manifest, predict(model, rows.held_out, "Testing"), rows, clusters, notes, chosen
    )


def with_better_readouts(
    plan: Plan, rows: Sequence[Example], tried: Mapping[Readout, Sequence[Prediction]]
) -> tuple[Manifest, list[str]]:
    """Choose each taught question's read-out, and name those that a rewording would harm."""
    logits = _logits(tried)
    manifest = choose_readouts(plan.manifest, rows, logits, plan.taught)
    return manifest, rewording_notes(manifest, rows, logits)


def start_baseline(plan: Plan, start: Model) -> dict[str, list[dict[str, Answer]]]:
    """Give the starting model's answers on a sample of the held-out rows, and none on the rest."""
    rows, most = plan.rows.held_out, plan.settings.baseline_rows
    drawn = sample_open(start, rows, most)
    said = answer(start, start.requests(rows[n] for n in drawn), "Trying the starting model")
    found = dict(zip(drawn, said, strict=True))
    answers = [found.get(number, {}) for number in range(len(rows))]
    trained = plan.start.has_heads or plan.start.manifest.frame.published
    return {"starting model" if trained else "untrained base": answers}


def _try_readouts(
    plan: Plan, model: Model, rows: list[Example]
) -> tuple[list[Example], dict[Readout, list[Prediction]]]:
    """Give rows with both read-outs' predictions. Few will do if the open one is far behind."""
    drawn = [rows[n] for n in sample_open(model, rows, tokens=TRIAL_TOKENS[plan.device.type])]
    first, rest = drawn[:FIRST_TRIAL_ROWS], drawn[FIRST_TRIAL_ROWS:]
    tried = {each: predict(model, first, f"Trying {each}", each) for each in READOUTS}
    if is_far_behind(plan, first, tried):
        return first, tried
    return drawn, {k: tried[k] + predict(model, rest, f"Trying {k}", k) for k in READOUTS}


def is_far_behind(
    plan: Plan, rows: Sequence[Example], tried: Mapping[Readout, Sequence[Prediction]]
) -> bool:
    """Say whether these rows are enough to give up on the open read-out for every question."""
    if len(rows) < LEAST_FAMILIES or not all(row.labels.keys() >= plan.taught for row in rows):
        return False
    leads = open_leads(plan.manifest, rows, _logits(tried), plan.taught).values()
    return max(leads, default=0) < 0 and sum(leads) < -_FAR_BEHIND


def _logits(tried: Mapping[Readout, Sequence[Prediction]]) -> dict[Readout, Vectors]:
    return {readout: [each.logits for each in found] for readout, found in tried.items()}


def _judged(model: Model, rows: list[Example]) -> list[Example]:
    """Have the verifier, if there is one, judge the model's likeliest answers."""
    if not any(map(awaits_verdict, rows)):
        return rows
    return [
        judge(row, {name: int(each.argmax()) for name, each in prediction.logits.items()})
        for row, prediction in zip(rows, predict(model, rows, "Verifying"), strict=True)
    ]
