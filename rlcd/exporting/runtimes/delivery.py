"""What an export will deliver: its temperatures, and its figures beside those of its source."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlcd.calibration.fit import Claim, Fitted, cross_calibrate
from rlcd.calibration.metrics import stack
from rlcd.calibration.samples import ABSENT, Sample, Vectors, gather
from rlcd.calibration.temperatures import fit_calibration
from rlcd.data.evidence import LEAST_FAMILIES, count_families, family_numbers, unseen
from rlcd.data.split import Split
from rlcd.evaluation.predicting import answer, predict
from rlcd.evaluation.recalibrating import measure_fit
from rlcd.exporting.runtimes.protocol import Temperatures
from rlcd.model.heads import Calibration
from rlcd.model.manifest import Manifest
from rlcd.sampler.model import Model
from rlcd.schema.answers import Answer, make_answer
from rlcd.schema.examples import Example

Answers = list[dict[str, Answer]]
Groups = Sequence[Sequence[str]]

_SOURCE = "source model"
_FOLDS = 5
_NEGLIGIBLE = 0.001  # Two all but perfect models can differ clearly, by less Brier score than this.


def own_temperatures(manifest: Manifest, groups: Groups) -> dict[str, float]:
    """Give what a model has without rows: its open questions' temperatures, or else new ones'."""
    new = manifest.probe_temperatures | manifest.open_temperatures
    found: dict[str, float] = {}
    for kinds in groups:
        known = [
            each.calibration.temperature
            for each in manifest.questions.values()
            if each.readout == "open" and each.question.type in kinds
        ]
        mean = np.log(known or [new.get(kind, 1.0) for kind in kinds]).mean()
        found |= dict.fromkeys(kinds, float(np.exp(mean)))
    return found


def fit_temperatures(
    rows: Sequence[Example], logits: Vectors, groups: Groups, own: Temperatures
) -> tuple[dict[str, float], Answers]:
    """Fit each group that enough rows label. Also answer each row, from a fit without it."""
    folds = (family_numbers(rows) % _FOLDS).tolist()

    def asking(row: Example, kinds: Sequence[str]) -> list[str]:
        return [name for name in row.labels if row.questions[name].type in kinds]

    def without(fold: int | None) -> dict[str, float]:
        found = dict(own)
        for kinds in groups:
            kept = [
                {name: given[name] for name in asking(row, kinds) if other != fold}
                for row, given, other in zip(rows, logits, folds, strict=True)
            ]
            enough = count_families([row for row in rows if asking(row, kinds)]) >= LEAST_FAMILIES
            if enough and any(kept):
                found |= dict.fromkeys(kinds, _temperature(rows, kept))
        return found

    by_fold, answers = {fold: without(fold) for fold in set(folds)}, []
    for row, given, fold in zip(rows, logits, folds, strict=True):
        shares = {k: Calibration(by_fold[fold][row.questions[k].type]) for k in row.labels}
        answers.append(_answers(row, {k: each.apply(given[k]) for k, each in shares.items()}))
    return without(None), answers


def source_answers(model: Model, rows: Sequence[Example]) -> Answers:
    """Answer as the model does. Rows that calibrated it are answered from a fit without them."""
    if len(unseen(rows, model.folder.seen("calibrated"), vouched=True)) == len(rows):
        return answer(model, model.requests(rows), "The model")
    predictions = predict(model, rows, "The model")
    shares = cross_calibrate(model.manifest, predictions, Split([], list(rows)))[1]
    return [_answers(row, each) for row, each in zip(rows, shares, strict=True)]


def measure_export(
    manifest: Manifest, rows: Sequence[Example], answers: Answers, source: Answers
) -> dict[str, Any]:
    """Give an export's figures, with its source as the baseline."""
    claims = dict.fromkeys(manifest.questions, Claim())
    return measure_fit(Fitted(manifest, None, answers, claims), rows, {_SOURCE: source})


def is_worse(figures: Mapping[str, Any]) -> bool:
    """Say whether an export's Brier score is clearly worse, on any question or on all together."""
    return any(_verdict(each) == "clearly worse" for _, each in _parts(figures))


def table(figures: Mapping[str, Any]) -> str:
    """Set the export's figures beside the model's."""
    parts = list(_parts(figures))
    width = max(len(name) for name, _ in parts)
    lines = [f"  {'':{width}}    rows  accuracy: model  export  Brier: model  export"]
    for name, each in parts:
        old, new = (
            {key: side[key]["value"] for key in ("accuracy", "brier")}
            for side in (each["baselines"][_SOURCE], each)
        )
        lines.append(
            f"  {name:{width}}{each['rows']:8,}{old['accuracy']:17.1%}{new['accuracy']:8.1%}"
            f"{old['brier']:14.3f}{new['brier']:8.3f}  {_verdict(each)}"
        )
    return "\n".join(lines)


def _parts(figures: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    yield from figures["questions"].items()
    if len(figures["questions"]) > 1:
        yield "All questions", figures["overall"]


def _verdict(figures: Mapping[str, Any]) -> str:
    source = figures["baselines"][_SOURCE]
    gap = abs(figures["brier"]["value"] - source["brier"]["value"])
    clear = source["verdict"] != "unclear" and gap > _NEGLIGIBLE
    return f"clearly {source['verdict']}" if clear else "no clear change"


def _temperature(rows: Sequence[Example], logits: Vectors) -> float:
    samples = list(gather({}, rows, logits)[1].values())
    pooled = Sample(
        stack([values for each in samples for values in each.values], ABSENT),
        stack([labels for each in samples for labels in each.labels]),
        np.concatenate([each.judged for each in samples]),
        np.concatenate([each.rows for each in samples]),
        np.concatenate([each.families for each in samples]),
    )
    return fit_calibration({"": pooled}, 0.0)[""].temperature


def _answers(row: Example, shares: Mapping[str, np.ndarray]) -> dict[str, Answer]:
    return {name: make_answer(row.questions[name], each.tolist()) for name, each in shares.items()}
