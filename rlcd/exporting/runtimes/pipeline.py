"""transformers' decision pipeline, which reads the answer codes' logits after rlcd's own prompt."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.exporting.runtimes.prompting import Prompt, Prompter, descriptions, frame_texts, prompted
from rlcd.exporting.runtimes.protocol import TYPES, Temperatures
from rlcd.model.folder import Folder
from rlcd.model.heads import CODE_ROWS, Heads
from rlcd.sampler.model import Model, Request
from rlcd.schema.content import Content
from rlcd.schema.examples import Example
from rlcd.schema.questions import MAX_LEVELS, MAX_OPTIONS, Question

# The pipeline drops both. It reads before a mark, and without one at the prompt's end.
_SPLIT, _MARK = "<|split|>", "<|mark|>"
_PRELUDE = """\
{%- set type = question.type -%}
{%- set instructions = question.instructions -%}
{%- set listed = namespace(options=[]) -%}
{%- for key in question.options -%}
    {%- set option = {"key": key, "description": question.descriptions[loop.index0], "label": loop.index0} -%}
    {%- set listed.options = listed.options + [option] -%}
{%- endfor -%}
{%- set options = listed.options -%}
"""
USAGE = (
    "from transformers import pipeline",
    'decide = pipeline("decision", model="{path}")',
    'decide({{"state": "A state", "questions": questions}})',
)


class Pipeline:
    """Implements `Runtime`."""

    name, groups = "transformers", [[kind] for kind in TYPES]
    usage = (*USAGE, "", "transformers serve {path} --decision-config {path}/decision.json")
    notes: Sequence[str] = ()

    def __init__(self, source: Folder) -> None:
        self._frame = frame = source.manifest.frame
        tokenizer = load_tokenizer(weights_folder(source))
        texts = frame_texts(tokenizer, frame)
        values = {
            "opening": texts["opening"] + _SPLIT,
            "before_question": _SPLIT + texts["before_question"],
            "closing": _SPLIT + texts["closing"],
            "codes": frame.codes[:MAX_OPTIONS],
        }
        stand_ins = dict.fromkeys([_SPLIT, _MARK], ())
        self._prompter = Prompter(tokenizer, frame, stand_ins, _SPLIT, values, _PRELUDE)

    @torch.no_grad()
    def adjust(self, model: Any, heads: Heads) -> None:
        """Full tuning moves a tied head with the embeddings, but rlcd reads the rows that it had."""
        head, tokens = model.get_output_embeddings(), self._frame.code_tokens
        rows = torch.from_numpy(heads.weight[:CODE_ROWS]).to(head.weight.dtype)
        if not torch.equal(head.weight[tokens], rows):
            head.weight = torch.nn.Parameter(head.weight.clone())
            head.weight[tokens] = rows
            model.config.tie_word_embeddings = False

    def requests(self, model: Model, rows: Sequence[Example]) -> Iterator[Request]:
        return prompted(model, rows, self._prompt)

    def write(self, copy: Folder, path: Path, temperatures: Temperatures) -> None:
        for file in copy.path.iterdir():
            file.rename(path / file.name)
        codes, template = self._frame.codes, self._prompter.template
        labels = {"noul": codes[:-3:-1], "choice": codes[:MAX_OPTIONS], "score": codes[:MAX_LEVELS]}
        settings = {
            "labels": labels,
            "temperature": dict(temperatures),
            "noul_options": ["true", "false"],
            "sanitize_control_tokens": False,  # The template does it, for an object's keys too.
            "chat_template": template,  # `transformers serve --decision-config` reads no other file.
        }
        (path / "decision.json").write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")
        (path / "decision_template.jinja").write_text(template, encoding="utf-8")

    def _prompt(self, state: Content, question: Question) -> Prompt:
        noul = question.type == "noul"
        step = -1 if noul else 1
        asked = {
            "type": question.type,
            "instructions": question.instructions,
            "options": question.options[::step],
            "descriptions": descriptions(question)[::step],
        }
        rows = [MAX_OPTIONS * noul + option for option in range(len(question.options))]
        return self._prompter.tokens(state=state, question=asked), rows
