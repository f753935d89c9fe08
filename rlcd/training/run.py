"""`rlcd.train`: from labelled rows to a calibrated model folder."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Unpack

import torch

from rlcd.backbones.device import release_memory
from rlcd.calibration.fit import Fitted, fit
from rlcd.data.feedback import Verify
from rlcd.errors import RlcdError
from rlcd.evaluation.baselines import baselines
from rlcd.evaluation.open_skill import with_probe_temperatures
from rlcd.evaluation.recalibrating import measure_fit, write_fit
from rlcd.evaluation.report import write_report
from rlcd.evaluation.summary import summary
from rlcd.model import folder
from rlcd.model.manifest import Manifest
from rlcd.progress import say, whole
from rlcd.sampler.loading import load_folder
from rlcd.sampler.model import Model
from rlcd.training import tuning
from rlcd.training.cross_validation import CALIBRATE_ONLY, Choice, cross_validate, predict_untuned
from rlcd.training.effort import effort_of
from rlcd.training.held_out import HeldOut, predict_held_out, start_baseline
from rlcd.training.keywords import Settings
from rlcd.training.mixtures.tasks import TASKS, credits
from rlcd.training.plan import Plan, report_beside
from rlcd.training.planning import OVERWRITE_HINT, make_plan
from rlcd.training.recipe import make_recipe, several


def train(
    source: Any, *, verify: Verify | None = None, **settings: Unpack[Settings]
) -> Model | Any:
    """Train, calibrate and save a model, print its summary, and return it loaded.

    `source` is a data file, a Hub data set, a recipe's file or name, a Dataset, a DataFrame or a
    list of dicts, or else a list of files and frames. `settings` are recipe keys, such as `label`,
    `state`, `base` and `out`. Under `accelerate launch`, every process but the main one gets None.
    The `Any` in the result's type stands for that, and spares other callers a check.

    `verify(state, question_id, answer)` says whether an answer is right. Questions without a label
    then learn on-policy, from the answers that the model samples. No answer is verified twice.
    """
    named = all(isinstance(each, str | os.PathLike) for each in several(source) or [source])
    return run_plan(make_plan(make_recipe(source, settings), None if named else source, verify))


def run_plan(plan: Plan) -> Model | None:
    """Train, predict the held-out rows, fit, measure and write. A broken run goes on."""
    with _running(plan) as draft:
        choice, history = _train(plan, draft)
        if draft is None:
            return None
        learned = choice.winner != "start"
        model = _load(plan, draft, learned)
        held = choice.folds or (predict_held_out if learned else predict_untuned)(plan, model)
        manifest = with_probe_temperatures(held.manifest, model)
        fitted = fit(manifest, held.predictions, held.rows, held.clusters, held.chosen)
        figures = _measure(plan, choice, held, fitted) | {"history": history}
        write_fit(draft, fitted, figures, plan.resolved())
        _remember_rows(plan, draft, learned, fitted.manifest)
    print(summary(figures, fitted.manifest.max_error))
    say(f"Saved the model to {plan.out}")
    report = report_beside(plan.out)
    write_report(
        report, plan.out.name, held.rows.held_out, fitted.answers, figures, fitted.manifest
    )
    say(f"Saved the report to {report}")
    return Model(
        folder.Folder.read(plan.out), model.renderer, model.heads, model.scheduler, fitted.ood
    )


@contextmanager
def _running(plan: Plan) -> Iterator[Path | None]:
    """Give the main process a folder to fill. Checkpoints stay until that has become the model."""
    try:
        if os.environ.get("RANK", "0") != "0":
            yield None
            return
        say(plan.describe())
        writing = folder.writing(plan.out, plan.settings.overwrite, OVERWRITE_HINT)
        with writing as draft, whole(effort_of(plan).total):
            yield draft
    except torch.OutOfMemoryError:
        raise RlcdError(f"The device ran out of memory. {plan.memory_advice()}") from None
    shutil.rmtree(plan.workspace, ignore_errors=True)
    with suppress(OSError):  # Other unfinished runs stay.
        plan.workspace.parent.rmdir()


def _train(plan: Plan, draft: Path | None) -> tuple[Choice, list[dict[str, float]]]:
    """Do all that needs the trainable pass, which is the first of a run's two loads."""
    if plan.settings.fine_tune is False and not plan.backbone.starts_from_probe:
        return CALIBRATE_ONLY, []
    trainable, choice = tuning.load_start(plan), Choice("tuned", [], {})
    if plan.rows.folds:
        choice = cross_validate(plan, trainable)
    elif draft:
        choice.baselines.update(start_baseline(plan, tuning.as_model(plan, trainable)))
    if choice.winner == "start":
        return choice, []
    tuned = tuning.untuned(plan, trainable)
    if choice.winner == "tuned":
        tuned = tuning.tune(plan, trainable, tuned.heads, plan.workspace)
    if draft:
        tuning.save(plan, trainable, tuned, draft)
    return choice, tuned.history


def _load(plan: Plan, draft: Path, tuned: bool) -> Model:
    """Load the model as it will be served, so that what is measured is what users get."""
    release_memory()
    opened = folder.Folder.read(draft) if tuned else plan.start
    model = load_folder(opened, plan.device.type, plan.settings.precision, cache_bytes=None)
    if not tuned:
        folder.copy_model(plan.start, model.heads, draft)
        return model
    heads = plan.backbone.retuned_heads(model.scheduler.backend, model.heads)
    folder.write_heads(draft, heads)
    return Model(opened, model.renderer, heads, model.scheduler)


def _measure(plan: Plan, choice: Choice, held: HeldOut, fitted: Fitted) -> dict[str, Any]:
    settings, others = plan.settings, baselines(held.rows, plan.manifest) | choice.baselines
    notes = [
        *plan.notes,
        *choice.notes,
        *held.notes,
        *credits([*settings.mixture, *settings.calibration_tasks]),
    ]
    figures = measure_fit(fitted, held.rows.held_out, others)
    figures["notes"] = notes
    return figures | ({"folds": settings.folds} if held.rows.folds else {})


def _remember_rows(plan: Plan, draft: Path, tuned: bool, fitted: Manifest) -> None:
    """Record what the model has now seen, so that no later command takes it for evidence."""
    rows, settings, start = plan.rows, plan.settings, plan.start
    tasks = {*settings.mixture, *settings.calibration_tasks}
    public = bool(settings.mixture) and tasks <= TASKS.keys()
    trained = start.seen("trained").plus(rows.train if tuned else [], rows.held_out, public)
    # Where the start won, rows that could only train still had a part in that choice.
    fitting = rows.held_out if tuned else rows.train
    calibrated = start.calibrated_by(fitted).plus(fitting, rows.train, public)
    folder.write_seen(draft, "trained", trained)
    folder.write_seen(draft, "calibrated", calibrated)
    source = settings.test or (settings.data if isinstance(settings.data, str) else None)
    folder.write_calibration_source(draft, source, settings.complete_feedback)
