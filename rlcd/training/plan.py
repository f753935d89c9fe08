"""A run's plan: its rows, questions, settings and steps."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from rlcd.backbones.device import describe_device
from rlcd.backbones.protocol import Backbone
from rlcd.data.evidence import count_families
from rlcd.data.split import Split
from rlcd.model.folder import Folder
from rlcd.model.manifest import Manifest
from rlcd.model.registry import with_priors
from rlcd.training.batches import Batches
from rlcd.training.defaults import Settings
from rlcd.training.disturbance import Disturber
from rlcd.training.tokenised import TokenisedExample

TRIAL_TOKENS = {"cpu": 30_000, "mps": 100_000, "cuda": 2_000_000}
"""About a quarter of a minute's work on each kind of device."""

FIRST_TRIAL_ROWS = 40
"""The rows on which the two read-outs are compared, before any more are."""

_SHOWN = "readout precision method lora_rank frozen_share reward epochs batch_tokens pack_tokens "
_SHOWN += (
    "learning_rate head_learning_rate open_share kl_share kl_weight hint_weight disturb_share "
)
_SHOWN += "gradient_checkpointing compile static_steps"
# These change how a run is carried out, but not what it learns.
_INCIDENTAL = {
    "out",
    "overwrite",
    "data",
    "test",
    "pack_tokens",
    "gradient_checkpointing",
    "compile",
    "static_steps",
}
_INCIDENTAL |= {"eval_steps", "save_steps", "report_to", "baseline_rows", "max_error", "costs"}


@dataclass(frozen=True)
class Plan:
    """A checked plan for a run. `manifest` describes the tuned model, before any calibration.

    `taught` names the known questions that the rows label. `examples` are the training rows as
    tokens, and `watched` the held-out rows whose loss is logged every `eval_steps`.
    """

    settings: Settings
    out: Path
    device: torch.device
    start: Folder
    backbone: Backbone
    manifest: Manifest
    profile: str
    notes: list[str]
    rows: Split
    taught: set[str]
    examples: list[TokenisedExample]
    watched: list[TokenisedExample]
    disturb: Disturber

    @cached_property
    def batches(self) -> Batches:
        """Its steps."""
        return Batches(
            self.examples,
            self.backbone.renderer,
            epochs=self.settings.epochs,
            batch_tokens=self.settings.batch_tokens,
            open_share=self.settings.open_share,
            hints=self.settings.hint_weight > 0,
            seed=self.settings.seed,
            disturb=self.disturb,
        )

    @property
    def steps(self) -> int:
        """The number of optimiser steps."""
        return min(len(self.batches), self.settings.max_steps or len(self.batches))

    def fold(self, rows: Split) -> "Plan":
        """Give the plan that trains on one of `rows.each_fold()`.

        It disturbs no rows, since it is only ever asked about plain ones.
        """
        kept = {row.family for row in rows.train}
        pairs = zip(self.rows.train, self.examples, strict=True)
        known = with_priors(self.manifest.questions, rows.train)
        return replace(
            self,
            settings=self.settings.model_copy(update={"report_to": []}),
            manifest=replace(self.manifest, questions=known),
            rows=rows,
            disturb=Disturber(self.backbone.renderer),
            examples=[example for row, example in pairs if row.family in kept],
        )

    def resolved(self) -> dict[str, Any]:
        """Give the recipe with every choice filled in."""
        return self.settings.model_dump(exclude={"out", "overwrite"})

    @cached_property
    def workspace(self) -> Path:
        """The folder for checkpoints. Only the same run on the same rows gets the same one."""
        settings = {key: value for key, value in self.resolved().items() if key not in _INCIDENTAL}
        digest = hashlib.sha256(json.dumps([settings, self.start.origin.revision]).encode())
        digest.update(repr((self.manifest.questions, self.rows.folds)).encode())
        for example in self.examples:
            digest.update(bytes(example.trunk))
            digest.update(
                repr([(t.rows or t.question.key, *y) for t, *y in example.labels]).encode()
            )
        return self.out.with_name(f"{self.out.name}.unfinished") / digest.hexdigest()[:12]

    def memory_advice(self) -> str:
        """Name the next setting that lowers memory."""
        settings = self.settings
        if settings.static_steps:
            return "Set static_steps=false."
        if not settings.gradient_checkpointing:
            return "Set gradient_checkpointing=true."
        longest = max(example.size for example in self.examples)
        if (half := min(settings.pack_tokens, settings.batch_tokens) // 2) >= longest:
            return f"Set pack_tokens={half}."
        if settings.method != "qlora":
            return f"Set method={'lora' if settings.method == 'full' else 'qlora'}."
        return "Choose a smaller --base, or shorten the longest states."

    def describe(self) -> str:
        """Say what was found and chosen."""
        rows, folds = self.rows, self.settings.folds
        every = rows.train if folds else rows.train + rows.held_out
        families = count_families(every)
        lines = [
            self.profile,
            *self.notes,
            f"Split: all {len(rows.train):,} rows train, and {len(rows.held_out):,} are "
            f"cross-validated in {folds} folds."
            if folds
            else f"Split: {len(rows.train):,} rows to train and {len(rows.held_out):,} held out.",
            *[f"Related rows count once, as {families:,} families."] * (families < len(every)),
            f"Base: {self.settings.base} on {describe_device(self.device)}",
        ]
        chosen = {key: getattr(self.settings, key) for key in _SHOWN.split()}
        lines.append("Settings: " + " ".join(f"{k}={str(v).lower()}" for k, v in chosen.items()))
        lines.append(f"Steps: {0 if self.settings.fine_tune is False else self.steps:,}")
        return "\n".join(lines)


def report_beside(out: Path) -> Path:
    """Name a model's report. It quotes rows, so it stays out of the folder."""
    return out.with_name(f"{out.name}.report.html")
