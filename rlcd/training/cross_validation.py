"""With few rows: cross-validate, and fine-tune only if that clearly beats calibrating the start."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import torch

from rlcd.backbones.protocol import Trainable
from rlcd.calibration.metrics import verdict
from rlcd.calibration.targets import with_targets
from rlcd.data.split import Split, out_of_fold
from rlcd.evaluation.baselines import calibrated_answers
from rlcd.evaluation.figures import Answers, outcomes_by_id, paired_brier
from rlcd.evaluation.predicting import embed, predict, predict_some, sample_open
from rlcd.model.answering import Prediction
from rlcd.model.heads import Catalogue, Heads, Readout
from rlcd.model.manifest import Manifest
from rlcd.model.registry import gather_questions
from rlcd.progress import say
from rlcd.sampler.model import Model
from rlcd.schema.examples import Example
from rlcd.training.held_out import READOUTS, HeldOut, is_far_behind, with_better_readouts
from rlcd.training.plan import TRIAL_TOKENS, Plan
from rlcd.training.tuning import adapt, as_model, tune, untuned


class Choice(NamedTuple):
    """What to make of all the rows: `tuned` weights, a `probe` on the frozen ones, or the `start`.

    `folds` has the predictions of the folds' models, unless the start itself can be measured.
    """

    winner: Literal["tuned", "probe", "start"]
    notes: list[str]
    baselines: dict[str, Answers]
    folds: HeldOut | None = None


CALIBRATE_ONLY = Choice("start", ["Only calibrated the starting model, as asked."], {})


def cross_validate(plan: Plan, trainable: Trainable) -> Choice:
    """Try both candidates on the folds. `trainable` is left as it started."""
    if plan.backbone.starts_from_probe:
        return _probe_or_tune(plan, trainable)
    settings, rows = plan.settings, plan.rows.held_out
    start = as_model(plan, trainable).with_manifest(untuned_manifest(plan))
    fitting = sample_open(start, rows)
    drawn = sample_open(start, rows, len(fitting), 4 * TRIAL_TOKENS[plan.device.type])
    said = predict_some(start, rows, drawn, "Trying the starting model")
    plain = calibrated_answers(start.manifest, said, plan.rows)
    # Both read-outs are tried only where the open one is affordable on every row.
    folds = _tune_folds(plan, trainable, settings.readout == "auto" and len(drawn) == len(rows))
    tuned = calibrated_answers(folds.manifest, folds.predictions, plan.rows)
    if settings.fine_tune:
        why = "as asked"
    elif settings.readout == "learned" or len(fitting) < len(rows):
        why = "since that is what a learned read-out takes"
    elif (
        verdict(paired_brier(*(outcomes_by_id(rows, each) for each in (tuned, plain)))) == "better"
    ):
        why = "since fine-tuning was clearly better"
    else:
        note = "Only calibrated the starting model, since fine-tuning was not clearly better."
        return Choice("start", [note], {"fine-tuning": tuned})
    return Choice(
        "tuned", [f"Fine-tuned on all the rows, {why}."], {"calibration only": plain}, folds
    )


def untuned_manifest(plan: Plan) -> Manifest:
    """Describe the starting model, asked the run's questions."""
    known, _ = gather_questions(plan.rows.train, plan.start.manifest.questions, None)
    # Its folder gains fingerprints and paths, so it must not pass for an export.
    manifest = replace(
        plan.start.manifest, questions=known, longest_state=plan.manifest.longest_state, target=None
    )
    return with_targets(manifest, plan.settings.max_error, plan.settings.costs)


def predict_untuned(plan: Plan, start: Model) -> HeldOut:
    """Predict every row with the starting model, which has trained on none of them."""
    model = start.with_manifest(untuned_manifest(plan))
    return HeldOut(model.manifest, predict(model, plan.rows.held_out, "Testing"), plan.rows)


def _probe_or_tune(plan: Plan, trainable: Trainable) -> Choice:
    """Both learn from the rows and cost the same to serve, so the lower Brier score wins."""

    heads: list[Heads] = []
    trunks = [example.trunk for example in plan.examples]
    embedded = dict(
        zip(map(id, trunks), embed(as_model(plan, trainable), trunks, "Embedding"), strict=True)
    )

    def probe_fold(rows: Split) -> list[Prediction]:
        fold = plan.fold(rows)
        probe = untuned(fold, trainable, [embedded[id(each.trunk)] for each in fold.examples])
        heads.append(probe.heads)
        model = as_model(fold, trainable, probe)
        return [Prediction(each.logits) for each in predict(model, rows.held_out, "Testing")]

    probed = HeldOut(plan.manifest, out_of_fold(plan.rows, probe_fold), plan.rows)
    made = "Fitted a probe on the frozen encoder"
    if plan.settings.fine_tune is False:
        return Choice("probe", [f"{made}, as asked."], {}, probed)
    folds = _tune_folds(plan, trainable, False, heads)
    tuned, frozen = (
        calibrated_answers(plan.manifest, each.predictions, plan.rows) for each in (folds, probed)
    )
    gaps = paired_brier(*(outcomes_by_id(plan.rows.held_out, each) for each in (tuned, frozen)))
    if not plan.settings.fine_tune and gaps.mean() >= 0:
        return Choice(
            "probe", [f"{made}, since fine-tuning was no better."], {"fine-tuning": tuned}, probed
        )
    why = "as asked" if plan.settings.fine_tune else "since that beat a probe on the frozen encoder"
    return Choice("tuned", [f"Fine-tuned on all the rows, {why}."], {"probe": frozen}, folds)


def _tune_folds(
    plan: Plan, trainable: Trainable, both: bool, starts: Sequence[Heads] = ()
) -> HeldOut:
    """Give out-of-fold logits. Embeddings stay out: they say nothing of the final weights.

    `starts` are the folds' first heads, if those have been made.
    """
    adapt(plan, trainable)
    weights = [each for each in trainable.module.parameters() if each.requires_grad]
    initial, numbers = [each.detach().to("cpu", copy=True) for each in weights], itertools.count(1)
    trial: list[Example] = []
    tried: dict[Readout, list[Prediction]] = {each: [] for each in READOUTS}

    def try_fold(rows: Split) -> list[dict[Readout | None, Prediction]]:
        fold, number = plan.fold(rows), next(numbers)
        say(f"Fold {number} of {plan.settings.folds}")
        heads = starts[number - 1] if starts else untuned(fold, trainable).heads
        model = as_model(
            fold, trainable, tune(fold, trainable, heads, plan.workspace / f"fold-{number}")
        )

        def ask(readout: Readout | None) -> list[Prediction]:
            found = predict(model, rows.held_out, "Testing", readout)
            return [Prediction(each.logits) for each in found]

        said: dict[Readout | None, list[Prediction]] = {None: ask("learned" if both else None)}
        if both and not is_far_behind(plan, trial, tried):
            said |= {"learned": said[None], "open": ask("open")}
            trial.extend(rows.held_out)
            for readout in READOUTS:
                tried[readout] += said[readout]
        with torch.no_grad():
            for weight, value in zip(weights, initial, strict=True):
                weight.copy_(value)
        return [dict(zip(said, row, strict=True)) for row in zip(*said.values(), strict=True)]

    found, rows = out_of_fold(plan.rows, try_fold), plan.rows.held_out
    if not both:
        return HeldOut(plan.manifest, [each[None] for each in found], plan.rows)
    manifest, notes = with_better_readouts(plan, trial, tried)
    catalogue = Catalogue(manifest.questions)

    def chosen(row: Example, said: dict[Readout | None, Prediction]) -> Prediction:
        matches = {name: catalogue.find(each) for name, each in row.questions.items()}
        used = {name: match.known.readout if match else "open" for name, match in matches.items()}
        return Prediction(
            {name: said.get(each, said[None]).logits[name] for name, each in used.items()}
        )

    return HeldOut(manifest, list(map(chosen, rows, found)), plan.rows, notes=notes)
