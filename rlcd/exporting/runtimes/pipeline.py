"""transformers' decision pipeline, which reads the answer codes' rows after rlcd's own prompt."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.exporting.runtimes.open_copy import load_copy
from rlcd.exporting.runtimes.prompting import Prompt, Prompter, descriptions, frame_texts, prompted
from rlcd.exporting.runtimes.protocol import TYPES, Temperatures
from rlcd.model.folder import Folder
from rlcd.model.heads import Heads
from rlcd.sampler.model import Model, Request
from rlcd.schema.content import Content
from rlcd.schema.examples import Example
from rlcd.schema.questions import MAX_OPTIONS, Question

# The pipeline drops both. It reads before a mark, and without one at the prompt's end.
_SPLIT, _MARK = "<|split|>", "<|mark|>"
_FIRST_ROWS = {"noul": MAX_OPTIONS, "choice": 0, "score": 0}
_PRELUDE = """\
{%- set type = question.type -%}
{%- set instructions = question.instructions -%}
{%- set listed = namespace(options=[]) -%}
{%- for key in question.options -%}
    {%- set description = question.descriptions[loop.index0] -%}
    {%- set option = {"key": key, "description": description, "label": loop.index0} -%}
    {%- set listed.options = listed.options + [option] -%}
{%- endfor -%}
{%- set options = listed.options[::-1] if type == "noul" else listed.options -%}
"""
USAGE = (
    "from transformers import pipeline",
    'decide = pipeline("decision", model="{path}")',
    'decide({{"state": "A state", "questions": questions}})',
)


class Pipeline:
    """Implements `Runtime`."""

    def __init__(self, source: Folder) -> None:
        self.name, self.groups = "transformers", [[kind] for kind in TYPES]
        serve = "transformers serve {path} --decision-config {path}/decision.json"
        self.usage, self.notes = [*USAGE, "", serve], list[str]()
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

    def round(self, model: Any) -> None:
        """It keeps the weights as they are."""

    def requests(self, model: Model, rows: Sequence[Example]) -> Iterator[Request]:
        return prompted(model, rows, self._prompt)

    def write(self, copy: Folder, path: Path, temperatures: Temperatures) -> None:
        _decision_model(*load_copy(copy)).save_pretrained(path)
        load_tokenizer(copy.path).save_pretrained(path)
        codes, template = self._frame.codes[:MAX_OPTIONS], self._prompter.template
        settings = {
            "labels": {"noul": self._frame.codes[MAX_OPTIONS:], "choice": codes, "score": codes},
            "temperature": dict(temperatures),
            "noul_options": ["false", "true"],
            "sanitize_control_tokens": False,  # The template does it, for an object's keys too.
            "chat_template": template,  # `serve --decision-config` reads no other file.
        }
        (path / "decision.json").write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")
        (path / "decision_template.jinja").write_text(template, encoding="utf-8")

    def _prompt(self, state: Content, question: Question) -> Prompt:
        asked = {
            "type": question.type,
            "instructions": question.instructions,
            "options": question.options,
            "descriptions": descriptions(question),
        }
        rows = [_FIRST_ROWS[question.type] + option for option in range(len(question.options))]
        return self._prompter.tokens(state=state, question=asked), rows


def _decision_model(text: Any, heads: Heads) -> Any:
    """Put the answer codes' rows on a stack of layers.

    A plain language model would not do: the pipeline loads Qwen2 and Qwen3.5 as this class anyway.
    """
    from transformers import JevConfig, JevForDecision

    rows, width = heads.weight.shape
    sizes = {"hidden_size": width, "num_verbalizers": rows, "offsets": _FIRST_ROWS}
    with torch.device("meta"):
        model = JevForDecision(JevConfig(text_config=text.config, **sizes))
    model.model = text
    head = {name: torch.tensor(each, dtype=text.dtype) for name, each in vars(heads).items()}
    model.proj.load_state_dict(head, assign=True)
    return model
