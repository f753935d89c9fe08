"""The model card of an export for another runtime."""

from collections.abc import Iterator

from rlcd.exporting.runtimes.protocol import Runtime
from rlcd.model.manifest import Manifest


def export_card(name: str, manifest: Manifest, runtime: Runtime, report: str) -> str:
    """Say how to run an export, how to ask it, and what was measured."""
    base = manifest.base.public_name
    lines = ["---", "tags: [decision-model]", *[f"base_model: {base}"] * ("/" in base), "---"]
    lines += [
        f"# {name}",
        "",
        f"A decision model made with rlcd from `{base}`, for {runtime.name}. It reads a state, and",
        "gives a probability for each option of each question.",
        "",
        *(f"    {line.format(path=f'path/to/{name}')}".rstrip() for line in runtime.usage),
        "",
        "## What it delivers",
        "",
        *(f"    {line}".rstrip() for line in report.splitlines()),
    ]
    return "\n".join(lines) + "\n"


def cautions(manifest: Manifest, runtime: Runtime) -> Iterator[str]:
    """Say what a client must now do itself."""
    yield "It has no thresholds and no check for unfamiliar states, so no answer has x_act."
    if manifest.questions:
        yield (
            "Send the questions of the export's questions.json, with their options in that order. "
            "Others get the same temperatures, which may not suit them."
        )
    if fields := manifest.shape.get("properties"):
        text = all(each.get("type") == ["string"] for each in fields.values())
        listed = f"the fields {', '.join(fields)} in that order"
        yield f"Send a state as an object with {listed}{', each as text' * text}."
    elif manifest.shape.get("type") == ["string"]:
        yield "Send a state as text."
    yield from runtime.notes
