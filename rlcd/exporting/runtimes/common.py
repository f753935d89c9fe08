"""The common format of published decision models, which vLLM, SGLang and transformers load."""

import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.numpy import save_file
from transformers import AutoConfig, AutoModel

from rlcd.backbones.causal.families import WITH_VISION, is_hybrid
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.exporting.runtimes.open_copy import load_copy
from rlcd.exporting.runtimes.pipeline import USAGE
from rlcd.exporting.runtimes.protocol import TYPES, Temperatures
from rlcd.model.folder import Folder, write_heads
from rlcd.model.published import ATTENTION_MODES, DECISION_CONFIG, READOUT
from rlcd.sampler.model import Model, Request
from rlcd.schema.examples import Example
from rlcd.schema.questions import MAX_OPTIONS

_FORMAT_IDS = {"d3": {"format_id": "d3-code-readout-v1"}}
_CAUSAL_ONLY = (
    "Its attention is prefix_bidir, and these figures hold only for a runtime that applies that. "
    "transformers' pipeline runs it as causal, with no warning, and gives other answers."
)
_NO_VISION = (
    "It lacks the vision tower by which vLLM knows a Qwen3.5 decision model. If the original has "
    "one, a model keeps it when trained with method=lora and exported from its own folder."
)


class CommonFormat:
    """Implements `Runtime`. The format names its prompt, which rlcd's renderer already follows."""

    def __init__(self, source: Folder) -> None:
        self._frame, self._original = source.manifest.frame, weights_folder(source)
        both_ways = self._frame.bidirectional
        self.name = "vLLM or SGLang" if both_ways else "vLLM, SGLang or transformers"
        self.groups = [list(TYPES)]
        self.usage = ["vllm serve {path}", *([] if both_ways else ["", *USAGE])]
        config = AutoConfig.from_pretrained(self._original, trust_remote_code=False)
        self._vision = config.model_type in WITH_VISION
        self.notes = [_CAUSAL_ONLY] * both_ways + [_NO_VISION] * (
            not self._vision and is_hybrid(config)
        )

    def round(self, model: Any) -> None:
        """It keeps the weights as they are."""

    def requests(self, model: Model, rows: Sequence[Example]) -> Iterator[Request]:
        return model.requests(rows, "open")

    def write(self, copy: Folder, path: Path, temperatures: Temperatures) -> None:
        frame, (text, heads) = self._frame, load_copy(copy)
        self._with_any_vision_tower(text).save_pretrained(path)
        _index_weights(path)
        for file in self._original.glob("*processor_config.json"):
            shutil.copyfile(file, path / file.name)
        load_tokenizer(copy.path).save_pretrained(path)
        write_heads(path, heads, copy.probe())
        save_file({"weight": heads.weight[:MAX_OPTIONS]}, path / READOUT)
        modes = {both_ways: mode for mode, both_ways in ATTENTION_MODES.items()}
        settings = {
            "format_version": 1,
            **_FORMAT_IDS.get(frame.template.name, {}),
            "prompt": frame.template.name,
            "attention_mode": modes[frame.bidirectional],
            "pooling": "last",
            "temperature": temperatures["choice"],
            "codes": frame.codes[:MAX_OPTIONS],
            "token_ids": frame.code_tokens[:MAX_OPTIONS],
        }
        (path / DECISION_CONFIG).write_text(json.dumps(settings, indent=1) + "\n", encoding="utf-8")

    def _with_any_vision_tower(self, text: Any) -> Any:
        """A runtime knows a checkpoint by its architecture, so keep that of the original."""
        if not self._vision:
            return text
        whole = AutoModel.from_pretrained(
            self._original, dtype=text.dtype, use_safetensors=True, use_kernels=False
        )
        whole.language_model = text
        return whole


def _index_weights(path: Path) -> None:
    """Without an index, a runtime takes every safetensors file of a folder for weights."""
    if (single := path / "model.safetensors").exists():
        with safe_open(single, "pt") as weights:
            index = {"metadata": {}, "weight_map": dict.fromkeys(weights.keys(), single.name)}
        (path / f"{single.name}.index.json").write_text(json.dumps(index), encoding="utf-8")
