"""`rlcd.export`: a self-contained, checked copy of a model."""

from pathlib import Path
from typing import Any, Literal, Unpack, get_args

from rlcd.api.options import PathName, as_arguments
from rlcd.api.rows import Source, read_families
from rlcd.api.subject import folder_of
from rlcd.data import evidence
from rlcd.errors import InputError
from rlcd.exporting.runtimes.writing import TARGETS, write_for_runtime
from rlcd.exporting.writing import write_export
from rlcd.progress import say
from rlcd.sampler.model import Model
from rlcd.schema.examples import Example
from rlcd.training.keywords import Reading

Target = Literal["cuda", "rocm", "mlx", "cpu", "onnx", "transformers", "gguf"]


def export(
    model: Model | PathName,
    *,
    target: Target,
    out: PathName,
    data: Any = None,
    bits: Literal[4, 8, "fp8"] | None = None,
    unseen: bool = False,
    accept_drift: bool = False,
    overwrite: bool = False,
    **reading: Unpack[Reading],
) -> str:
    """Write an export if it passes its checks, and say what they found.

    `data` holds rows to check it on: a file, a Hub data set, a Dataset, a DataFrame or a list of
    dicts. The keywords are the flags of `rlcd export`.
    """
    if target not in get_args(Target):
        raise InputError(f"target is one of {', '.join(get_args(Target))}, not {target!r}.")
    if bits not in (None, 4, 8, "fp8"):
        raise InputError(f"bits is 4 or 8, or else 'fp8', not {bits!r}.")
    if bits == "fp8" and target != "cuda":
        raise InputError("FP8 is for NVIDIA cards. Use --target cuda, or --bits 8.")
    folder, source = folder_of(model), Source.of(vars(as_arguments(data, reading)))
    recorded = folder.calibration_source() if bits or target in TARGETS else {}
    rows: list[Example] = []
    if data is not None:
        rows = read_families(source, folder.manifest, labelled=False)[0]
    elif Path(recorded.get("data") or "").is_file():
        rows = read_families(Source.of(recorded), folder.manifest)[0]
        rows = evidence.unseen(rows, folder.seen("trained"), vouched=unseen)
    out = Path(out).expanduser()
    write: Any = write_for_runtime if target in TARGETS else write_export
    found = write(folder, target, out, rows, bits, accept_drift, overwrite, unseen)
    say(f"Saved the export to {out}")
    return found
