"""llama.cpp, whose server answers `/v1/systemone` from one GGUF file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import torch
from torch import Tensor

from rlcd.backbones.causal.families import read_config
from rlcd.backbones.causal.layers import text_model
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.errors import ModelError
from rlcd.exporting.runtimes import gguf_weights
from rlcd.exporting.runtimes.gguf_labels import DECISION_TYPE, Labels
from rlcd.exporting.runtimes.gguf_vocabulary import Vocabulary
from rlcd.exporting.runtimes.open_copy import load_copy
from rlcd.exporting.runtimes.prompting import Prompt, Prompter, decode, descriptions, prompted
from rlcd.exporting.runtimes.protocol import TYPES, Temperatures
from rlcd.model.folder import Folder
from rlcd.model.heads import Heads
from rlcd.model.prompt import Frame
from rlcd.sampler.model import Model, Request
from rlcd.schema.content import Content
from rlcd.schema.examples import Example
from rlcd.schema.questions import Question

FILE = "model.gguf"
_GAP = "\N{ZERO WIDTH SPACE}"
_BUILD = f"It needs a llama.cpp that serves /v1/systemone for the type {DECISION_TYPE}."
_ACTIVATIONS = (
    "In 8 bits llama.cpp rounds activations too, which these figures leave out. Measure its "
    "server with `rlcd evaluate URL`."
)
_TYPE = gguf.GGMLQuantizationType


class LlamaCpp:
    """Implements `Runtime`."""

    def __init__(self, source: Folder, bits: int | None) -> None:
        self.name, self.groups = "llama.cpp", [[kind] for kind in TYPES]
        self.usage = [f"llama-server --model {{path}}/{FILE}"]
        self.notes = [_BUILD, _ACTIVATIONS] if bits else [_BUILD]
        frame, folder = source.manifest.frame, weights_folder(source)
        if frame.bidirectional:
            raise ModelError(
                f"{source.name} has prefix_bidir attention, which has no GGUF export. "
                "Use --target transformers."
            )
        self._config, self._bits, tokenizer = read_config(folder), bits, load_tokenizer(folder)
        gguf_weights.check_config(self._config)
        self._vocabulary = Vocabulary(tokenizer, self._config.vocab_size)
        self._labels = Labels(tokenizer)
        # A published prompt is tokenised whole.
        values, self._stand_ins = ({}, {}) if frame.published else _seams(tokenizer, frame)
        values["codes"] = {label: frame.codes[row] for label, row in self._labels.rows.items()}
        self._prompter = Prompter(tokenizer, frame, self._stand_ins, _GAP, values)

    @torch.no_grad()
    def round(self, model: Any) -> None:
        for name, weight in text_model(model).named_parameters():
            kind = gguf_weights.stored_as(name, weight, self._bits)
            rounded = gguf.dequantize(gguf.quantize(weight.float().numpy(), kind), kind)
            weight.copy_(torch.from_numpy(rounded))

    def requests(self, model: Model, rows: Sequence[Example]) -> Iterator[Request]:
        return prompted(model, rows, self._prompt)

    def write(self, copy: Folder, path: Path, temperatures: Temperatures) -> None:
        architecture = gguf.MODEL_ARCH_NAMES[gguf_weights.ARCHITECTURES[self._config.model_type]]
        writer, files = gguf.GGUFWriter(path / FILE, architecture), gguf.LlamaFileType
        writer.add_name(path.name)
        writer.add_file_type(files.MOSTLY_Q8_0 if self._bits else files.MOSTLY_F16)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        gguf_weights.write_sizes(writer, self._config)
        self._vocabulary.write(writer, list(self._stand_ins))
        writer.add_chat_template([{"name": "systemone", "template": self._prompter.template}])
        writer.add_string(f"{architecture}.decision.type", DECISION_TYPE)
        for kind, temperature in temperatures.items():
            writer.add_float32(f"{architecture}.decision.temperature.{kind}", temperature)

        # The table of tensors comes first. In two passes, only one is held converted at a time.
        text, heads = load_copy(copy)
        for name, weight, stored in self._tensors(text, heads):
            size, (block, length) = weight.numel(), gguf.GGML_QUANT_SIZES[stored]
            array = weight.numpy()
            writer.add_tensor_info(name, array.shape, array.dtype, size // block * length, stored)
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for _, weight, stored in self._tensors(text, heads):
                writer.write_tensor_data(gguf.quantize(weight.contiguous().numpy(), stored))
        finally:
            writer.close()

    def _tensors(self, text: Any, heads: Heads) -> Iterator[tuple[str, Tensor, _TYPE]]:
        embeddings, output = (
            f"{gguf.TENSOR_NAMES[each]}.weight"
            for each in (gguf.MODEL_TENSOR.TOKEN_EMBD, gguf.MODEL_TENSOR.OUTPUT)
        )
        copied, read = [token for [token] in self._stand_ins.values()], self._labels.tokens
        for name, weight, stored in gguf_weights.layer_weights(text, self._bits):
            yield (
                name,
                torch.cat([weight, weight[copied]]) if name == embeddings else weight,
                stored,
            )
        rows = torch.zeros(self._config.vocab_size + len(copied), self._config.hidden_size)
        rows[list(read)] = torch.from_numpy(heads.weight[list(read.values())])
        yield output, rows, _TYPE.F16

    def _prompt(self, state: Content, question: Question) -> Prompt:
        labels = self._labels.of(question)
        options = [
            {"key": key, "description": description, "label": label}
            for key, description, label in zip(
                question.options, descriptions(question), labels, strict=True
            )
        ]
        given = {
            "state": state,
            "type": question.type,
            "instructions": question.instructions,
            "options": options[::-1] if question.type == "noul" else options,
        }
        # llama.cpp's templates write a fraction to six digits.
        given = json.loads(json.dumps(given), parse_float=lambda x: json.loads(f"{float(x):g}"))
        return self._prompter.tokens(**given), [self._labels.rows[label] for label in labels]


def _seams(tokenizer: Any, frame: Frame) -> tuple[dict[str, Any], dict[str, list[int]]]:
    """Give the fixed texts with a stand-in at each seam, and the token that each stands for.

    llama.cpp drops no token. So a stand-in is a new one, with the embedding of that at the seam.
    """
    question = frame.template.before_question
    first = tokenizer.encode(question, add_special_tokens=False)[:1]
    stand_ins = {"<|rlcd_state|>": frame.opening[-1:], "<|rlcd_question|>": first}
    stand_ins["<|rlcd_answer|>"] = frame.closing[:1]
    state, asked, answer = (name * len(tokens) for name, tokens in stand_ins.items())
    texts = {
        "opening": decode(tokenizer, frame.opening[:-1]) + state,
        "before_question": asked + question.removeprefix(decode(tokenizer, first)),
        "closing": answer + decode(tokenizer, frame.closing[1:]),
    }
    return texts, {name: tokens for name, tokens in stand_ins.items() if tokens}
