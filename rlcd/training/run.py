"""`rlcd.train`: from labelled rows to a calibrated model folder."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from rlcd.data.outcomes import Verify
from rlcd.data.tasks import credits
from rlcd.errors import RlcdError
from rlcd.model import folder
from rlcd.progress import say
from rlcd.quality.report import write_report
from rlcd.quality.summary import model_card, summary
from rlcd.sampler.loading import DEFAULT_CACHE_BYTES, load_folder
from rlcd.sampler.model import Model
from rlcd.training.course import Course, report_beside
from rlcd.training.finish import Findings, finish
from rlcd.training.planning import OVERWRITE_HINT, plan_course
from rlcd.training.recipe import make_recipe
from rlcd.training.tuning import Tuned
from rlcd.training.validation import Trial


def train(source: Any, *, verify: Verify | None = None, **settings: Any) -> Model | None:
    """Train, calibrate and save a model, print its summary, and return it loaded.

    `source` is a data file, a Hub data set, a recipe's file or name, a Dataset, a DataFrame or a
    list of dicts. `settings` are recipe keys, such as `label`, `state`, `base` and `out`. Under
    `accelerate launch`, every process but the main one gets None.

    `verify(state, question_id, answer)` says whether an answer is right. Questions without a label
    then learn on-policy, from the answers that the model samples. No answer is verified twice.
    """
    named = isinstance(source, str | os.PathLike)
    course = plan_course(make_recipe(source, settings), None if named else source, verify)
    if not run_course(course):
        return None
    opened = folder.Folder.open(course.out)
    return load_folder(opened, course.device.type, course.settings.precision, DEFAULT_CACHE_BYTES)


def run_course(course: Course) -> bool:
    """Carry out a plan, resuming it if it was cut short. Says whether this process saved it."""
    workspace, main = course.workspace(), os.environ.get("RANK", "0") == "0"
    if main:
        say(course.describe())
    try:
        trial = Trial(course, workspace) if course.folds else None
        tuned = Tuned(course, workspace) if trial is None or trial.tunes else None
        if not main:
            return False
        with folder.writing(course.out, course.recipe.overwrite, OVERWRITE_HINT) as draft:
            if tuned:
                tuned.write(draft)
            found = trial.finish(draft) if trial else finish(course, draft)
            figures = _record(course, draft, found, tuned.history if tuned else [])
    except torch.OutOfMemoryError:
        raise RlcdError(f"The device ran out of memory. {course.memory_advice()}") from None
    shutil.rmtree(workspace, ignore_errors=True)
    with suppress(OSError):  # Other unfinished runs stay.
        workspace.parent.rmdir()
    print(summary(figures, course.recipe.max_error))
    say(f"Saved the model to {course.out}")
    report = report_beside(course.out)
    write_report(report, course.out.name, found.rows, found.answers, figures, found.manifest)
    say(f"Saved the report to {report}")
    return True


def _record(
    course: Course, path: Path, found: Findings, history: list[dict[str, float]]
) -> dict[str, Any]:
    recipe = course.recipe
    notes = [
        *found.figures.get("notes", []),
        *credits([*recipe.mixture, *recipe.calibration_tasks]),
    ]
    figures = found.figures | {"notes": notes, "history": history}
    folder.write_manifest(path, found.manifest, found.territory)
    card = model_card(course.out.name, found.manifest, figures)
    folder.write_record(path, course.resolved(), figures, card)
    return figures
