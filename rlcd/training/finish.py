"""After the last step: choose read-outs, calibrate, and measure beside the baselines.

All of it runs on the saved weights through the sampler, so what is measured is what is served.
"""

from collections.abc import Sequence
from pathlib import Path

import torch

from rlcd.data.outcomes import awaits_verdict, judge
from rlcd.data.split import Split
from rlcd.errors import TooLongError
from rlcd.model import folder
from rlcd.quality.baselines import constant_answers, tfidf_answers
from rlcd.quality.figures import Answers, measure
from rlcd.quality.fitting import LEAST_ROWS, choose_readouts, refit, run_rows
from rlcd.quality.summary import model_card, summary
from rlcd.sampler.loading import load_folder
from rlcd.sampler.model import Model
from rlcd.schema.examples import Example, state_hash
from rlcd.training.course import Course

_TRIAL_TOKENS = {"cpu": 30_000, "mps": 100_000, "cuda": 2_000_000}


def load_start(course: Course, device: torch.device) -> Model:
    """Load the model that training starts from."""
    quantise = course.settings.method == "qlora"
    return load_folder(course.start, str(device), course.settings.precision, quantise=quantise)


def finish(course: Course, path: Path, history: list[dict[str, float]]) -> str:
    """Complete the model folder at `path`, and give its summary."""
    recipe, rows = course.recipe, course.rows
    started = _start_answers(course)
    model = load_folder(folder.Folder.open(path), course.device.type, course.settings.precision)
    rows = Split(
        rows.train, _with_verdicts(model, rows.calibration), _with_verdicts(model, rows.test)
    )
    baselines: dict[str, Answers] = {
        "constant guess": constant_answers(rows.test, course.known),
        "starting model" if course.start.has_heads else "untrained base": started,
        "TF-IDF": tfidf_answers(rows, course.known),
    }
    if recipe.readout == "auto" and course.taught:
        trial = _sample(model, rows.calibration, len(rows.calibration), course.device)
        model.adopt(choose_readouts(model, trial, course.taught))
    answers = [model.answers(*each) for each in refit(model, rows, recipe.max_error)]
    figures = measure(rows.test, answers, baselines) | {"history": history}
    folder.write_manifest(path, model.manifest)
    card = model_card(course.out.name, model.manifest, figures)
    folder.write_record(path, course.resolved(), figures, card)
    return summary(figures, recipe.max_error)


def _with_verdicts(model: Model, rows: list[Example]) -> list[Example]:
    """Have the verifier, if there is one, judge the model's likeliest answers."""
    if not any(map(awaits_verdict, rows)):
        return rows
    logits = (model.logits(*each) for each in run_rows(model, rows, "Verifying"))
    return [
        judge(row, {name: int(each.argmax()) for name, each in answers.items()})
        for row, answers in zip(rows, logits, strict=True)
    ]


def _start_answers(course: Course) -> Answers:
    """Give the starting model's answers on a sample of the test rows, and none on the others."""
    if not (course.recipe.baseline_rows and course.rows.test):
        return []
    start = load_start(course, course.device)
    rows = _sample(start, course.rows.test, course.recipe.baseline_rows, None)
    passes = run_rows(start, rows, "Trying the starting model")
    found = {id(row): start.answers(*each) for row, each in zip(rows, passes, strict=True)}
    return [found.get(id(row), {}) for row in course.rows.test]


def _sample(
    model: Model, rows: Sequence[Example], most: int, device: torch.device | None
) -> list[Example]:
    """Draw rows that fit the open read-out; given a device, only as many as are quick on it."""
    chosen: list[Example] = []
    tokens = 0
    for row in sorted(rows, key=lambda row: state_hash(row.state)):
        try:
            [request] = model.requests([row], "open")
        except TooLongError:
            continue
        tokens += request.tree.size
        slow = device is not None and tokens > _TRIAL_TOKENS[device.type]
        if len(chosen) == most or (slow and len(chosen) >= LEAST_ROWS):
            break
        chosen.append(row)
    return chosen
