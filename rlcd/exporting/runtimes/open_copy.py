"""The open copy: a model as another runtime has it, in a folder that rlcd can run and measure."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from rlcd.backbones.causal.families import read_config
from rlcd.backbones.causal.layers import text_model
from rlcd.backbones.causal.merged import write_torch
from rlcd.backbones.causal.selfcheck import probe_trees
from rlcd.backbones.causal.weights import load_weights, merge
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.backbones.registry import backbone_of
from rlcd.exporting.runtimes.protocol import Runtime, Temperatures
from rlcd.model import folder as files
from rlcd.model.heads import CODE_ROWS, Calibration, Heads, KnownQuestion
from rlcd.model.manifest import Manifest
from rlcd.model.pages import served_pages
from rlcd.model.prompt import Frame
from rlcd.schema.questions import Question

_SMALL_WIDTH = 1024
"""A model up to this wide is kept in fp32. bf16 would move its probabilities by hundredths."""


def write_open_copy(source: files.Folder, runtime: Runtime, manifest: Manifest, path: Path) -> None:
    """Write the merged weights, the tokenizer and the answer codes' rows of the heads."""
    folder = weights_folder(source)
    config = read_config(folder)
    whole = config.dtype == torch.float32 or config.hidden_size <= _SMALL_WIDTH
    dtype = torch.float32 if whole else torch.bfloat16
    model, heads = load_weights(source, dtype, torch.device("cpu"))
    model, heads = merge(model), Heads(heads.weight[:CODE_ROWS], heads.bias[:CODE_ROWS])
    runtime.round(model)
    probe = write_torch(model, path, None, probe_trees(backbone_of(source).renderer))
    files.write_heads(path, heads, probe)
    load_tokenizer(folder).save_pretrained(path)
    files.write_manifest(path, manifest)


def load_copy(copy: files.Folder) -> tuple[Any, Heads]:
    """Load its stack of layers as they were written, and its heads."""
    model, heads = load_weights(copy, read_config(copy.path).dtype, torch.device("cpu"))
    model.config.name_or_path = ""  # A configuration that is saved inside another keeps its path.
    return text_model(model), heads


def open_manifest(manifest: Manifest, target: str, temperatures: Temperatures) -> Manifest:
    """Describe a model with no pages, learned heads, offsets or claims."""
    questions = {}
    for name, known in manifest.questions.items():
        question = as_sent(known.question, manifest.frame)
        places = question.positions_in(known.question) or []
        prior = known.prior and [known.prior[place] for place in places]
        calibration = Calibration(temperatures[question.type])
        questions[name] = KnownQuestion(question, "open", None, prior, calibration)
    fitted = {kind: temperatures[kind] for kind in manifest.open_temperatures}
    return replace(
        manifest,
        base=replace(manifest.base, name=manifest.base.public_name),
        frame=replace(manifest.frame, page_options=0),
        weights="full",
        questions=questions,
        open_temperatures=fitted,
        probe_temperatures={k: v for k, v in temperatures.items() if k not in fitted},
        target=target,
    )


def as_sent(question: Question, frame: Frame) -> Question:
    """Write a question so that every runtime takes it, and shows it as the open read-out does."""
    criteria = question.criteria
    if question.type == "noul":
        sides = zip(question.options, question.descriptions, strict=True)
        criteria = {side: text for side, text in sides if text} or None
    elif question.type == "choice":
        [order] = served_pages(question, 0, frame.template.verbatim)
        criteria = {question.options[n]: criteria[question.options[n]] for n in order}
    instructions = "" if question.instructions is None else question.instructions
    return replace(question, instructions=instructions, criteria=criteria)
