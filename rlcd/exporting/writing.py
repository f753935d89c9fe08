"""Making an export: merge, write, load it back, and compare it with its source."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlcd.backbones.device import choose_device, release_memory
from rlcd.backbones.registry import backbone_of
from rlcd.data.evidence import unprovable, unseen
from rlcd.errors import InputError, ModelError
from rlcd.evaluation.recalibrating import recalibrate
from rlcd.evaluation.summary import model_card
from rlcd.exporting.drift import MOST_PROBE_DRIFT, drift, probabilities, probe_rows
from rlcd.model import folder as files
from rlcd.model.heads import Heads
from rlcd.progress import say
from rlcd.sampler.loading import load_folder
from rlcd.sampler.model import Model
from rlcd.schema.examples import Example

MOST_CHANGED = 0.01


def write_export(
    source: files.Folder,
    target: str,
    out: Path,
    rows: Sequence[Example] = (),
    bits: int | str | None = None,
    accept_drift: bool = False,
    overwrite: bool = False,
    vouched: bool = False,
) -> str:
    """Write an export to `out` if it passes its checks, and say what they found."""
    check_out(source, out, overwrite)
    backbone_of(source).check_export(target, bits)
    trained = source.seen("trained")
    fresh = [row for row in unseen(rows, trained, vouched=vouched) if row.labels]
    if bits and not (fresh if source.manifest.questions else rows):
        need = "Quantising needs labelled rows that the model did not train on: add --data."
        raise InputError(
            need if trained.complete or vouched else f"{need} {unprovable(source.name)}"
        )
    device = checking_device(target)
    checks = {"built-in probes": probe_rows(source.manifest.asked)} | (
        {"rows": rows} if rows else {}
    )
    # An fp32 graph should be compared with its source, and not with the rounding of bf16.
    model = load_folder(source, device, "fp32" if target == "onnx" else "auto")
    before = {name: probabilities(model, each, "The model") for name, each in checks.items()}
    heads = model.heads
    del model
    release_memory()

    with files.writing(out, overwrite, "--overwrite") as draft:
        _write(source, heads, target, bits, draft)
        model = _load_for_checking(source, draft, device)
        figures, calibrated = source.figures(), source.seen("calibrated")
        if bits:  # These are other weights, so the source's calibration is no evidence for them.
            fitted, figures = recalibrate(model, fresh, source)
            files.write_manifest(draft, fitted.manifest, fitted.ood)
            model, calibrated = (
                model.with_manifest(fitted.manifest, fitted.ood),
                calibrated.plus(fresh),
            )
        files.write_seen(draft, "trained", trained.shareable())
        files.write_seen(draft, "calibrated", calibrated.shareable())
        found = {
            k: drift(before[k], probabilities(model, v, "The export")) for k, v in checks.items()
        }
        report = "\n".join(f"On the {name}, {each}." for name, each in found.items())
        drifted = bool(rows) and found["rows"].changed > MOST_CHANGED * found["rows"].answers
        drifted |= not bits and found["built-in probes"].largest > MOST_PROBE_DRIFT
        if drifted and not accept_drift:
            raise ModelError(
                f"The export answers too differently, so it was not saved.\n{report}\n"
                "Use more bits, or add --accept-drift."
            )
        card = model_card(out.name, files.Folder.read(draft).manifest, figures)
        form = ", in FP8" if bits == "fp8" else f", in {bits} bits" if bits else ""
        card += f"\n## Export\n\nMade for {target}{form}"
        files.write_record(draft, without_paths(source.recipe()), figures, f"{card}.\n{report}\n")
    return report


def check_out(source: files.Folder, out: Path, overwrite: bool) -> None:
    """Refuse a destination that an export of `source` may not replace."""
    files.check_destination(out, overwrite, "--overwrite", source.manifest)
    if out.resolve() == source.path.resolve():
        raise InputError(f"{out} is the model itself. Choose another --out.")


def checking_device(target: str) -> str:
    """Check on a card if there is one that works, since any machine can make any export."""
    try:
        card = target not in ("cpu", "onnx") and choose_device().type == "cuda"
    except InputError as error:
        say(f"{error}\nThe export is checked on the CPU.")
        return "cpu"
    return "cuda" if card else "cpu"


def without_paths(recipe: dict[str, Any]) -> dict[str, Any]:
    """Give a recipe that names none of the user's files."""
    kept = {
        key: value
        for key, value in recipe.items()
        if key not in ("data", "test", "questions", "base")
    }
    if kept.get("mixture") or kept.get("calibration_tasks"):
        kept["mixture"] = {Path(name).name: weight for name, weight in kept["mixture"].items()}
        kept["calibration_tasks"] = [Path(name).name for name in kept["calibration_tasks"]]
    return kept


def _write(
    source: files.Folder, heads: Heads, target: str, bits: int | str | None, path: Path
) -> None:
    manifest = backbone_of(source).export(path, target, bits, heads)
    base = replace(manifest.base, name=manifest.base.public_name)
    files.write_manifest(path, replace(manifest, base=base), source.ood())


def _load_for_checking(source: files.Folder, draft: Path, device: str) -> Model:
    written = files.Folder.read(draft)
    if written.manifest.target != "mlx":
        return load_folder(written, device, "auto")
    if find_spec("mlx_lm"):
        return load_folder(written, "mlx", "auto")
    say("MLX is not installed, so torch checks the merged weights. MLX checks them when they load.")
    merged = draft.with_name(f"{draft.name}.torch")
    merged.mkdir()
    _write(source, written.heads(), "cpu", None, merged)
    return load_folder(files.Folder.read(merged), device, "auto")
