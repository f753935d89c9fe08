"""A tokenizer as a GGUF states it."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf

from rlcd.errors import ModelError

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
_SPACES = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# llama.cpp has each way of splitting words built in, under these names.
_SPLITTERS = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_CONTRACTIONS + r"\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + _SPACES,): "qwen2",
    (_CONTRACTIONS + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+" + _SPACES,): "qwen35",
    (_CONTRACTIONS + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + _SPACES,): "llama-bpe",
}


class Vocabulary:
    """Reads a tokenizer, and refuses one that llama.cpp is not known to match."""

    def __init__(self, tokenizer: Any, size: int) -> None:
        with TemporaryDirectory() as folder:
            tokenizer.save_pretrained(folder)
            stated = json.loads(Path(folder, "tokenizer.json").read_bytes())
            if not (splitter := _SPLITTERS.get(_splitting(stated["pre_tokenizer"] or {}))):
                raise ModelError(
                    "This model's tokenizer cannot be written as GGUF. Only the byte-level ones of "
                    "Qwen, Llama 3, SmolLM and GPT-2 can. Use --target transformers."
                )
            found = (text for text, _, _ in gguf.BpeVocab(Path(folder)).all_tokens())
            tokens = [text.decode() if isinstance(text, bytes) else text for text in found]
            self._special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
        controls = set(tokenizer.get_added_vocab().values())
        kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
        self._tokens = [(text, kinds[n in controls]) for n, text in enumerate(tokens)]
        self._tokens += [(f"[PAD{n}]", gguf.TokenType.UNUSED) for n in range(len(tokens), size)]
        self._splitter, self._special.chat_template = splitter, None

    def write(self, writer: gguf.GGUFWriter, more: Sequence[str]) -> None:
        """Write the tokens, and `more` control tokens after them."""
        tokens = [*self._tokens, *((text, gguf.TokenType.CONTROL) for text in more)]
        writer.add_tokenizer_model(gguf.BpeVocab.tokenizer_model)
        writer.add_tokenizer_pre(self._splitter)
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([kind for _, kind in tokens])
        self._special.add_to_gguf(writer, quiet=True)


def _splitting(step: dict[str, Any]) -> tuple[str, ...]:
    """Describe the steps of a pre-tokenizer that split a text."""
    match step:
        case {"type": "Sequence", "pretokenizers": steps}:
            return tuple(each for step in steps for each in _splitting(step))
        case {"type": "ByteLevel", "add_prefix_space": False, "use_regex": splits}:
            return ("words",) * splits
        case {"type": "Digits", "individual_digits": True}:
            return ("digits",)
        case {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}:
            return (pattern,)
    return ("unknown",)
