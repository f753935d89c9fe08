"""Making an export for another runtime: copy, measure as it will ask, judge, and write."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from rlcd.backbones.device import release_memory
from rlcd.calibration.samples import gather
from rlcd.data.columns import listed
from rlcd.data.evidence import LEAST_FAMILIES, count_families, unprovable, unseen
from rlcd.errors import InputError, ModelError
from rlcd.evaluation.predicting import answer, run, sample_open
from rlcd.exporting.drift import MOST_PROBE_DRIFT, Drift, drift, probe_rows, vectors
from rlcd.exporting.runtimes import delivery
from rlcd.exporting.runtimes.card import cautions, export_card
from rlcd.exporting.runtimes.common import CommonFormat
from rlcd.exporting.runtimes.open_copy import as_sent, open_manifest, write_open_copy
from rlcd.exporting.runtimes.pipeline import Pipeline
from rlcd.exporting.runtimes.protocol import TYPES, Runtime, Temperatures
from rlcd.exporting.writing import check_out, checking_device, without_paths
from rlcd.model import folder as files
from rlcd.model.manifest import Manifest
from rlcd.sampler.loading import load_folder
from rlcd.sampler.model import Model
from rlcd.schema.examples import Example

TARGETS = "transformers", "gguf"
_MOST_ROWS, _MOST_TOKENS = 2_000, 200_000


class _Measured(NamedTuple):
    """What the open copy gave. `rows` are those that fitted and judged it."""

    temperatures: Temperatures
    rows: list[Example]
    figures: dict[str, Any]
    probes: Drift


def write_for_runtime(
    source: files.Folder,
    target: str,
    out: Path,
    rows: Sequence[Example] = (),
    bits: int | None = None,
    accept_drift: bool = False,
    overwrite: bool = False,
    vouched: bool = False,
) -> str:
    """Write an export to `out` unless it is clearly worse than its source, and give its figures."""
    check_out(source, out, overwrite)
    runtime, trained = _runtime(source, target, bits), source.seen("trained")
    fresh = [row for row in unseen(rows, trained, vouched=vouched) if row.labels]
    if (count := count_families(fresh)) < LEAST_FAMILIES:
        if (source.manifest.questions or bits or rows) and not accept_drift:
            raise InputError(
                f"Measuring what {runtime.name} will deliver needs {LEAST_FAMILIES} unrelated, "
                f"labelled rows that the model did not train on, and there are {count}. Name some "
                "with --data, or add --accept-drift to export it unmeasured."
                + f" {unprovable(source.name)}"
                * (not (trained.complete or vouched))
            )
        fresh = []
    _require_every_question(source.manifest, fresh, accept_drift)

    with files.writing(out, overwrite, "--overwrite") as draft:
        (scratch := draft.with_name(f"{draft.name}.open")).mkdir()
        raw = open_manifest(source.manifest, target, dict.fromkeys(TYPES, 1.0))
        write_open_copy(source, runtime, raw, scratch)
        copy = files.Folder.read(scratch)
        found = _measure(source, copy, runtime, fresh)
        missed = _require_every_question(source.manifest, found.rows, accept_drift)
        report = _report(runtime, found, len(fresh), missed)
        worse = bool(found.rows) and delivery.is_worse(found.figures)
        if not accept_drift and (worse or (not bits and found.probes.largest > MOST_PROBE_DRIFT)):
            fault = "is clearly worse than the model" if worse else "answers too differently"
            advice = _advice(source.manifest, bits) if worse else "Serve the model with rlcd."
            raise ModelError(
                f"The export {fault}, so it was not saved.\n{report}\n{advice}\n"
                "To keep it anyway, add --accept-drift."
            )

        runtime.write(copy, draft, found.temperatures)
        manifest = replace(open_manifest(source.manifest, target, found.temperatures), bits=bits)
        files.write_manifest(draft, manifest)
        files.write_seen(draft, "trained", trained.shareable())
        calibrated = source.seen("calibrated").plus(found.rows)
        files.write_seen(draft, "calibrated", calibrated.shareable())
        report = "\n".join([report, *cautions(manifest, runtime)])
        card = export_card(out.name, manifest, runtime, report)
        files.write_record(draft, without_paths(source.recipe()), found.figures, card)
    return report


def _require_every_question(manifest: Manifest, rows: Sequence[Example], waived: bool) -> list[str]:
    """Refuse rows that leave any of a model's questions unmeasured, or else name those."""
    samples = gather(manifest.questions, rows, [row.labels for row in rows])[0]
    counts = {name: len(set(each.families.tolist())) for name, each in samples.items()}
    missed = [name for name in manifest.questions if counts.get(name, 0) < LEAST_FAMILIES]
    if missed and not waived:
        raise InputError(
            f"Too few of the rows label {listed(missed)}. Measuring a question needs "
            f"{LEAST_FAMILIES} unrelated rows that the model did not train on. Name some with "
            "--data, or add --accept-drift to export those questions unmeasured."
        )
    return missed


def _runtime(source: files.Folder, target: str, bits: int | None) -> Runtime:
    if source.manifest.backbone != "causal":
        raise InputError(
            f"{source.name} is an encoder, and only causal models export to {target}. "
            "For another runtime, use --target onnx."
        )
    if bits not in (None, 8 if target == "gguf" else None):
        raise InputError("--target gguf takes only --bits 8, and --target transformers takes none.")
    if target == "transformers":
        return CommonFormat(source) if source.manifest.frame.published else Pipeline(source)
    if not find_spec("gguf"):
        raise ModelError(
            'GGUF needs an extra. In the rlcd folder, run: pip install -c constraints.txt ".[gguf]"'
        )
    from rlcd.exporting.runtimes.llama_cpp import LlamaCpp

    return LlamaCpp(source, bits)


def _measure(
    source: files.Folder,
    copy: files.Folder,
    runtime: Runtime,
    fresh: Sequence[Example],
) -> _Measured:
    """Run the open copy on the runtime's prompts, and then the source. One is loaded at a time."""
    device, manifest = checking_device(str(copy.manifest.target)), copy.manifest
    model = load_folder(copy, device, "auto")
    rows = [fresh[n] for n in sorted(sample_open(model, fresh, _MOST_ROWS, _MOST_TOKENS))]
    if fresh and not rows:
        next(model.requests(fresh, "open"))  # Says which is too long, and by how much.
    asked = run(model, runtime.requests(model, rows), "The export")
    logits = [model.read(*each).logits for each in asked]
    probes = [
        replace(row, questions={k: as_sent(v, manifest.frame) for k, v in row.questions.items()})
        for row in probe_rows({})
    ]
    after = vectors(probes, answer(model, runtime.requests(model, probes), "Probes"))
    renderer = model.renderer
    del model, asked
    release_memory()

    model = load_folder(source, device, "auto")
    opened = Model(copy, renderer, model.heads, model.scheduler)
    moved = drift(vectors(probes, answer(opened, opened.requests(probes), "Probes")), after)
    own = delivery.own_temperatures(source.manifest, runtime.groups)
    if not rows:
        return _Measured(own, rows, {}, moved)
    temperatures, answers = delivery.fit_temperatures(rows, logits, runtime.groups, own)
    figures = delivery.measure_export(manifest, rows, answers, delivery.source_answers(model, rows))
    return _Measured(temperatures, rows, figures, moved)


def _report(runtime: Runtime, found: _Measured, offered: int, missed: Sequence[str]) -> str:
    lines = ["Its accuracy and calibration were NOT measured."]
    if found.rows:
        share = f" of the {offered:,}" * (len(found.rows) < offered)
        lines = [
            f"As {runtime.name} will ask it, on {len(found.rows):,}{share} rows that the model did "
            "not train on:",
            delivery.table(found.figures),
            *[f"NOT measured, for want of labelled rows: {', '.join(missed)}."] * bool(missed),
        ]
    temperatures = ", ".join(f"{kind} {each:.3g}" for kind, each in found.temperatures.items())
    lines += [
        f"Temperatures: {temperatures}.",
        f"On built-in probes, against the model's uncalibrated open read-out, {found.probes}.",
    ]
    return "\n".join(lines)


def _advice(manifest: Manifest, bits: int | None) -> str:
    """Name the settings that train a model as another runtime will ask it."""
    known, page = manifest.questions.values(), manifest.frame.page_options
    longest = max(
        (len(k.question.options) for k in known if k.question.type == "choice"), default=0
    )
    causes = {
        "readout=open": ("learned heads", any(each.readout == "learned" for each in known)),
        "page_options=0": ("choices in pages", 0 < page < longest),
        "fine_tune=true": ("offsets, on which untuned weights rely", manifest.weights == "base"),
    }
    found = {setting: lack for setting, (lack, applies) in causes.items() if applies}
    rounding = " Or leave out --bits." * bool(bits)
    if not found:
        return (
            "Other runtimes have no temperature or offsets for each question. A model that trains "
            f"for more epochs with readout=open relies on them less.{rounding}"
        )
    settings = " ".join(dict.fromkeys(["readout=open", *found]))
    lacks = " or ".join(found.values())
    return (
        f"Other runtimes have no {lacks}. Train a new model from the base with {settings}. "
        "A small base may learn less that way, so set the two side by side with `rlcd compare`."
        + rounding
    )
