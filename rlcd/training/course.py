"""Everything that is settled before any weights load: rows, questions, settings and steps."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from rlcd.data.examples import Columns, read_training_data
from rlcd.data.outcomes import Verify, as_complete, awaits_verdict, with_verifier
from rlcd.data.split import Split, default_holdout, split
from rlcd.errors import InputError
from rlcd.model.device import choose_device, describe_device
from rlcd.model.folder import Folder, check_destination
from rlcd.model.heads import KnownQuestion, Readout
from rlcd.model.syllabus import gather_questions
from rlcd.quality.fitting import keep_evidence
from rlcd.training.costs import Costs
from rlcd.training.defaults import Settings, choose_settings, default_base
from rlcd.training.lessons import Lesson, make_lessons
from rlcd.training.recipe import Recipe
from rlcd.training.schedule import Schedule

OVERWRITE_HINT = "overwrite=true"
# These change how a run is carried out, but not what it learns.
_INCIDENTAL = {"out", "overwrite", "data", "pack_tokens", "gradient_checkpointing", "compile"}
_INCIDENTAL |= {"eval_steps", "save_steps", "report_to", "baseline_rows", "max_error"}


@dataclass(frozen=True)
class Course:
    """A checked plan for a run. `taught` names the known questions that its rows label.

    `watched` holds the calibration rows whose loss is logged every `eval_steps`.
    """

    recipe: Recipe
    settings: Settings
    out: Path
    device: torch.device
    start: Folder
    costs: Costs
    columns: Columns
    rows: Split
    unlabelled: int
    known: dict[str, KnownQuestion]
    taught: set[str]
    schedule: Schedule
    watched: list[Lesson]

    @property
    def steps(self) -> int:
        """The number of optimiser steps."""
        return min(len(self.schedule), self.recipe.max_steps or len(self.schedule))

    def resolved(self) -> dict[str, Any]:
        """Give the recipe with every choice filled in."""
        return self.recipe.model_dump(exclude={"out", "overwrite"}) | asdict(self.settings)

    def workspace(self) -> Path:
        """Name the folder for checkpoints. Only the same run on the same rows gets the same one."""
        settings = {key: value for key, value in self.resolved().items() if key not in _INCIDENTAL}
        digest = hashlib.sha256(json.dumps([settings, self.start.origin.revision]).encode())
        digest.update(repr(self.known).encode())
        for lesson in self.schedule.lessons:
            digest.update(bytes(lesson.trunk))
            digest.update(
                repr([(t.rows or t.question.key, *y) for t, *y in lesson.labels]).encode()
            )
        return self.out.with_name(f"{self.out.name}.unfinished") / digest.hexdigest()[:12]

    def memory_advice(self) -> str:
        """Name the next setting that lowers memory."""
        settings = self.settings
        if not settings.gradient_checkpointing:
            return "Set gradient_checkpointing=true."
        longest = max(lesson.size for lesson in self.schedule.lessons)
        if (half := min(settings.pack_tokens, settings.batch_tokens) // 2) >= longest:
            return f"Set pack_tokens={half}."
        if settings.method != "qlora":
            return f"Set method={'lora' if settings.method == 'full' else 'qlora'}."
        return "Choose a smaller --base, or shorten the longest states."

    def describe(self) -> str:
        """Say what was found and chosen."""
        rows = self.rows
        lines = [
            f"Rows: {len(rows.train):,} to train, {len(rows.calibration):,} to calibrate and "
            f"{len(rows.test):,} to test."
        ]
        if self.unlabelled:
            lines.append(f"Left out: {self.unlabelled:,} rows that have no label.")
        if self.columns.state:
            lines.append(f"State: {', '.join(self.columns.state)}")
        asked = {name: each.question for name, each in self.known.items()}
        kinds = [
            f"{name} (noul)" if q.type == "noul" else f"{name} ({q.type} of {len(q.options)})"
            for name, q in asked.items()
        ]
        lines.append(f"Questions: {', '.join(kinds) or 'none recurs, so all are open'}")
        lines.append(f"Base: {self.recipe.base} on {describe_device(self.device)}")
        chosen = {"holdout": self.recipe.holdout, "readout": self.recipe.readout}
        chosen |= asdict(self.settings)
        lines.append("Settings: " + " ".join(f"{k}={str(v).lower()}" for k, v in chosen.items()))
        lines.append(f"Steps: {self.steps:,}")
        return "\n".join(lines)


def plan_course(recipe: Recipe, source: Any = None, verify: Verify | None = None) -> Course:
    """Read and check everything. `source` holds the rows, if the recipe does not name them."""
    if verify and recipe.reward == "rps":
        raise InputError("reward=rps needs whole labels, which verify does not give. Use brier.")
    if verify:
        recipe = recipe.model_copy(update={"gradient": "sampled"})
    if source is None and recipe.data is None:
        raise InputError("This recipe names no data. Add data=FILE.")
    name = Path(recipe.data or "model").name.partition(".")[0]
    out = Path(recipe.out or Path("checkpoints", name)).expanduser().absolute()
    check_destination(out, recipe.overwrite, OVERWRITE_HINT)
    device = choose_device(recipe.device or "auto")
    # A default base has no questions to offer, so a bad file is reported before any download.
    start = Folder.open(recipe.base) if recipe.base else None
    examples, columns = read_training_data(
        recipe.data if source is None else source,
        recipe.label,
        recipe.state,
        recipe.questions,
        start.manifest.asked if start else None,
        unlabelled=bool(verify),
    )
    examples = as_complete(examples) if recipe.complete_feedback else examples
    if verify:
        examples = [with_verifier(example, verify) for example in examples]
    start = start or Folder.open(default_base(device))
    labelled = [example for example in examples if example.labels]
    if not labelled:
        raise InputError(f"{recipe.data or 'The data'}: no row has a label.")
    holdout = round(default_holdout(len(labelled)), 4) if recipe.holdout is None else recipe.holdout
    rows = keep_evidence(split(labelled, holdout, start.trained_rows()))
    readout: Readout = "open" if recipe.readout == "open" else "learned"
    known, taught = gather_questions(rows.train, start.manifest.questions, readout)

    renderer, costs = start.renderer(), Costs(start.config())
    lessons = make_lessons(rows.train, known, renderer)
    make_lessons(rows.calibration + rows.test, known, renderer)  # To refuse a long row now.
    watched = [row for row in rows.calibration if recipe.eval_steps and not awaits_verdict(row)]
    settings = choose_settings(recipe, lessons, start, costs, device)
    schedule = Schedule(
        lessons,
        renderer,
        epochs=settings.epochs,
        batch_tokens=settings.batch_tokens,
        open_share=settings.open_share,
        seed=recipe.seed,
    )
    data = recipe.data
    if data and Path(data).is_file():
        data = str(Path(data).resolve())
    found: dict[str, Any] = {
        "data": data,
        "base": start.origin.name,
        "holdout": holdout,
        "device": device.type,
    }
    if isinstance(recipe.questions, dict):
        asked = labelled[0].questions
        found["questions"] = {name: question.to_json() for name, question in asked.items()}
    return Course(
        recipe=recipe.model_copy(update=found),
        settings=settings,
        out=out,
        device=device,
        start=start,
        costs=costs,
        columns=columns if columns.state else start.manifest.columns,
        rows=rows,
        unlabelled=len(examples) - len(labelled),
        known=known,
        taught=taught,
        schedule=schedule,
        watched=make_lessons(watched, known, renderer),
    )
