"""A model's prompt as a Jinja template, and rows as a runtime will tokenise them with it.

A runtime tokenises a whole prompt at once, where rlcd tokenises the state and the question apart.
So a template marks those seams with *stand-ins*: control tokens that are dropped, or that take the
place of one ordinary token.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from rlcd.model.forest import Tree
from rlcd.model.prompt import Frame
from rlcd.sampler.model import Model, Request, Source
from rlcd.schema.content import Content
from rlcd.schema.examples import Example
from rlcd.schema.questions import Question

Prompt = tuple[list[int], list[int]]
"""A question's tokens with its state's, and the row of the heads for each option."""


class Prompter:
    """Writes the template, and renders it. It takes over its tokenizer.

    `prelude` turns what the runtime passes into `type`, `instructions` and `options`. `values`
    replace the frame's own texts, and `gap` breaks up the text of any control token in a request.
    """

    def __init__(
        self,
        tokenizer: Any,
        frame: Frame,
        stand_ins: Mapping[str, Sequence[int]],
        gap: str,
        values: Mapping[str, Any],
        prelude: str = "",
    ) -> None:
        controls = dict.fromkeys([*stand_ins, *tokenizer.get_added_vocab()])
        escapes = [[text, _broken(text, gap)] for text in controls if len(text) > 1]
        settings = frame_texts(tokenizer, frame) | dict(values) | {"escapes": escapes}
        lines = [
            f"{{%- set {name} = {json.dumps(value, ensure_ascii=False)} -%}}\n"
            for name, value in settings.items()
        ]
        body = Path(__file__).with_name("prompt.jinja").read_text(encoding="utf-8")
        self.template = "".join([*lines, prelude, body])
        tokenizer.add_tokens(list(stand_ins), special_tokens=True)
        self._stand_ins = {tokenizer.convert_tokens_to_ids(k): v for k, v in stand_ins.items()}
        self._tokenizer = tokenizer

    def tokens(self, **given: Any) -> list[int]:
        """Give the tokens that the model computes on, for what the runtime passes the template."""
        message = {"role": "user", "content": ""}
        text = self._tokenizer.apply_chat_template(
            [message], chat_template=self.template, tokenize=False, **given
        )
        text = text.encode("utf-8", "replace").decode()
        tokens = self._tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return [each for token in tokens for each in self._stand_ins.get(token, [token])]


def frame_texts(tokenizer: Any, frame: Frame) -> dict[str, Any]:
    """Give a prompt's fixed texts, by the names that the template has for them."""
    ends = {name: decode(tokenizer, getattr(frame, name)) for name in ("opening", "closing")}
    return ends | {k: v for k, v in asdict(frame.template).items() if k != "name"}


def decode(tokenizer: Any, tokens: Sequence[int]) -> str:
    """Give the very text of some tokens."""
    return tokenizer.decode(tokens, clean_up_tokenization_spaces=False)


def descriptions(question: Question) -> list[Any]:
    """Give each option's description as a request holds it."""
    if question.type == "noul":
        return [text or None for text in question.descriptions]
    return list(question.criteria.values() if question.type == "choice" else question.criteria)


def prompted(
    model: Model, rows: Sequence[Example], prompt: Callable[[Content, Question], Prompt]
) -> Iterator[Request]:
    """Prepare rows with a runtime's prompts. The model's own questions go as it lists them."""
    for row, request in zip(rows, model.requests(rows, "open"), strict=True):
        paths, readings = [], {}
        for number, (name, reading) in enumerate(request.readings.items()):
            question, match = reading.question, reading.match
            order = list(range(len(question.options)))
            if match and match.whole:
                question, order = match.known.question, np.argsort(match.positions).tolist()
            tokens, head_rows = prompt(row.state, question)
            paths.append(tuple(tokens))
            readings[name] = reading._replace(sources=[Source(number, order, head_rows)])
        [first, *others] = paths  # Only a trunk can be computed in slices.
        tree = Tree((), paths).with_shared_start() if others else Tree(first[:-1], [first[-1:]])
        yield replace(request, tree=tree, readings=readings, embedding=None)


def _broken(text: str, gap: str) -> str:
    """Break a text after its last word, where a tokenizer splits it anyway."""
    word = re.match(r".*[^\W_](?=[\W_])", text)
    place = word.end() if word else 1
    return text[:place] + gap + text[place:]
