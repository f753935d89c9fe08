"""The one renderer: states and questions as tokens, for training and for serving."""

import itertools
import string
import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rlcd.errors import ModelError, TooLongError
from rlcd.model.forest import Tokens
from rlcd.model.pages import served_pages
from rlcd.model.template import Template
from rlcd.schema.content import Content, as_text
from rlcd.schema.questions import MAX_OPTIONS, Question

MAX_PATH_TOKENS = 32_768
"""The protocol's limit for a state plus its longest question."""
MAX_REQUEST_TOKENS = 65_536
"""The protocol's limit for a state plus all its questions."""

_CACHED_TOKENS = 500_000
_PLAIN = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
_IDS_ONLY = {"return_attention_mask": False, "return_token_type_ids": False}
_TURN = "<|im_start|>"


@dataclass(frozen=True)
class Frame:
    """A base's fixed tokens. Models store theirs, so a changed chat template changes nothing.

    `codes` and `code_tokens` list 255 option codes, then those of no and yes. A choice with more
    than `page_options` options is shown in pages, unless that is 0. `template` has the words
    between `opening` and `closing`. A `bidirectional` model's trunks are marked: see `forest.py`.
    """

    opening: list[int]
    closing: list[int]
    learned: list[int]
    codes: list[str]
    code_tokens: list[int]
    # A served model's pinned name digests the repr, and must outlast an upgrade.
    page_options: int = field(default=0, repr=False)
    template: Template = field(default_factory=Template, repr=False)
    bidirectional: bool = field(default=False, repr=False)

    @property
    def published(self) -> bool:
        """Whether its prompt is that of a published model, which `template.name` names."""
        return self.template.name != Template.name

    @classmethod
    def of(cls, tokenizer: Any) -> "Frame":
        """Read the frame from a tokenizer's chat template, with thinking turned off."""
        if tokenizer.chat_template:
            opening, closing = _around_user_turn(tokenizer)
            # A default system prompt would often be longer than the state that it precedes.
            opening = opening[max(0, opening.rfind(_TURN)) :]
            if closing.endswith("<think>\n"):  # Some templates open a thought whatever is asked.
                closing += "\n</think>\n\n"
        else:
            opening, closing = tokenizer.bos_token or "Text:\n", "\nAnswer:\n"

        def encode(text: str) -> list[int]:
            return tokenizer.encode(text, add_special_tokens=False)

        letters = string.ascii_uppercase
        pairs = map("".join, itertools.product(letters, letters + string.ascii_lowercase))
        names = [*letters, *sorted(set(pairs) - {"No"}, key=lambda pair: (pair[1].islower(), pair))]
        single = (name for name in names if len(encode(name)) == 1)
        codes = [*itertools.islice(single, MAX_OPTIONS), "No", "Yes"]
        tokens = [token for code in codes for token in encode(code)]
        if len(tokens) != MAX_OPTIONS + 2 or len(set(tokens)) != len(tokens):
            raise ModelError("This base's tokenizer lacks 255 single-token answer codes.")
        return cls(encode(opening), encode(closing), encode("\nTopic:"), codes, tokens)


class Branch(NamedTuple):
    """An open question's tokens, the options that they show in `order`, and each one's code."""

    tokens: Tokens
    order: Sequence[int]
    codes: list[int]


class Renderer:
    """Tokenises states and questions. It takes over its tokenizer, and threads may share it."""

    def __init__(self, tokenizer: Any, frame: Frame, window: int) -> None:
        from transformers import AddedToken

        self.frame = frame
        self.limit = min(window, MAX_PATH_TOKENS)
        # Only special tokens can be split into plain text, and Qwen's <think> is not one.
        added = [token.content for token in tokenizer.added_tokens_decoder.values()]
        tokenizer.add_tokens([AddedToken(text, special=True) for text in added], True)
        self._tokenizer = tokenizer
        self._lock = threading.Lock()
        self._branches: OrderedDict[Any, list[Branch]] = OrderedDict()
        self._cached = 0

    def trunk(self, state: Content) -> Tokens:
        """Render a state."""
        return next(self.trunks([state]))

    def trunks(self, states: Sequence[Content]) -> Iterator[Tokens]:
        """Render states, the short ones in one batch. One that is too long fails in its turn."""
        frame, template = self.frame, self.frame.template
        # How blank lines split depends on whether a word follows, as the question's first will.
        after = template.after_state and template.after_state + template.before_question[0]
        texts = [
            template.before_state + (as_text(s) or template.empty_state) + after for s in states
        ]
        short = [text for text in texts if len(text) <= self.limit]
        with self._lock:
            ready = iter(self._tokenizer(short, **_IDS_ONLY, **_PLAIN).input_ids if short else ())
        for text in texts:
            tokens = next(ready) if len(text) <= self.limit else self._encode(text, "The state")
            if after:
                del tokens[-1]
                if frame.bidirectional:
                    tokens.append(-self._covering(template.after_state, tokens))
            yield (*frame.opening, *tokens)

    def words(self, text: str) -> list[int]:
        """Tokenise a part of a question, with no frame."""
        return self._encode(text, "A question")

    def branches(self, question: Question) -> list[Branch]:
        """Render an open question, with a branch for each of its pages."""
        key, verbatim = question.key, self.frame.template.verbatim
        if verbatim:  # It tells an empty description from none, which the key does not.
            key = *key, repr(question.criteria)
        with self._lock:
            if key in self._branches:
                self._branches.move_to_end(key)
                return self._branches[key]
        pages = served_pages(question, self.frame.page_options, verbatim)
        branches: list[Branch] = []
        for page in pages:  # Each repeats the instructions, so long ones are refused early.
            branches.append(self.arrange(question, page))
            self.check(0, 0, _size(branches))
        with self._lock:
            if key not in self._branches:
                self._branches[key] = branches
                self._cached += _size(branches)
            while self._cached > _CACHED_TOKENS:
                self._cached -= _size(self._branches.popitem(last=False)[1])
        return branches

    def forget(self) -> None:
        """Empty the cache of rendered questions."""
        with self._lock:
            self._branches.clear()
            self._cached = 0

    def arrange(self, question: Question, order: Sequence[int]) -> Branch:
        """Render a question with just the options in `order`. The codes follow that order."""
        text = "\n".join(self.frame.template.lines(question, order, self.frame.codes))
        noul = question.type == "noul"
        codes = [MAX_OPTIONS + side for side in order] if noul else list(range(len(order)))
        return Branch((*self.words(text), *self.frame.closing), list(order), codes)

    def option_ends(self, question: Question, order: Sequence[int]) -> list[int]:
        """Give the token of an arranged choice or score that ends each option's line."""
        lines = self.frame.template.lines(question, order, self.frame.codes)
        breaks = list(itertools.accumulate(len(line) + 1 for line in lines))[-len(order) - 1 : -1]
        with self._lock:
            spans = self._tokenizer("\n".join(lines), return_offsets_mapping=True, **_PLAIN)
        starts = [start for start, _ in spans["offset_mapping"]]
        return [bisect_left(starts, place) - 1 for place in breaks]

    def check(self, trunk: int, longest: int, total: int) -> None:
        """Refuse a tree, given the tokens of its trunk, its longest branch and all its branches."""
        if trunk + longest > self.limit:
            raise TooLongError(
                f"The state ({trunk:,} tokens) and its longest question ({longest:,}) exceed this "
                f"model's limit of {self.limit:,}. Shorten or split the state."
            )
        if trunk + total > MAX_REQUEST_TOKENS:
            raise TooLongError(
                f"The state and its questions exceed {MAX_REQUEST_TOKENS:,} tokens. "
                "Ask fewer questions at a time."
            )

    def _covering(self, ending: str, tokens: list[int]) -> int:
        """Count the last tokens that hold some of `ending`. The first may hold more than that."""
        with self._lock:
            tails = (self._tokenizer.decode(tokens[-count:]) for count in range(1, len(ending)))
            return 1 + sum(not tail.endswith(ending) for tail in tails)

    def _encode(self, text: str, what: str) -> list[int]:
        # Growing prefixes refuse a huge text without tokenising all of it. A cut can split a
        # word into a few more tokens, which the margin allows for.
        size = 8 * self.limit
        while True:
            with self._lock:
                tokens = self._tokenizer.encode(text[:size], **_PLAIN)
            if size >= len(text):
                return tokens
            if len(tokens) > self.limit + 64:
                raise TooLongError(
                    f"{what} exceeds this model's limit of {self.limit:,} tokens. Shorten it."
                )
            size *= 2


def _around_user_turn(tokenizer: Any) -> list[str]:
    """Give the chat template's text before and after the user's message."""
    from jinja2 import TemplateError

    marker = "RLCDSTATE"
    try:
        parts = tokenizer.apply_chat_template(
            [{"role": "user", "content": marker}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        ).split(marker)
        if len(parts) == 2:
            return parts
        problem = f"{'repeats' if parts[1:] else 'drops'} the user's message"
    except (TemplateError, TypeError, ValueError) as error:
        problem = f"fails on a user's message ({error})"
    raise ModelError(
        f"{tokenizer.name_or_path or 'This base'}: its chat template {problem}, so it cannot frame "
        "a state. Use a chat or base model, or a copy of this one without the template."
    )


def _size(branches: Sequence[Branch]) -> int:
    return sum(len(branch.tokens) for branch in branches)
