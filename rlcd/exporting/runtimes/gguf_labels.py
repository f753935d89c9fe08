"""The tokens whose logits llama.cpp reads for each option, under the decision type `lfm2-d1`.

Of its types, this one reads a noul at other tokens than a choice, as rlcd's prompt needs. It takes
the greatest logit among an option's spellings. A GGUF's output matrix holds the row of rlcd's
answer code at each of them.
"""

import itertools
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from typing import Any

from rlcd.errors import ModelError
from rlcd.schema.questions import MAX_OPTIONS, Question

DECISION_TYPE = "lfm2-d1"
_SIDES = {"false": ("no", "No", "NO"), "true": ("yes", "Yes", "YES")}
_SPARE = [
    *ascii_uppercase,
    *(f"{number:02}" for number in range(100)),
    *ascii_lowercase,
    *(f"#{number}" for number in range(200)),
    *map("".join, itertools.product(ascii_uppercase, repeat=2)),
]


class Labels:
    """`rows` gives the row of the heads for each label, and `tokens` that for each token read."""

    def __init__(self, tokenizer: Any) -> None:
        def single(*spellings: str) -> list[int]:
            found = (tokenizer.encode(text, add_special_tokens=False) for text in spellings)
            return [tokens[0] for tokens in found if len(tokens) == 1]

        # Over 26 options are numbered. A number that is not one token takes the next spare label.
        spare, self._many = [label for label in _SPARE if single(label)], list[str]()
        for number in range(MAX_OPTIONS):
            wanted = [*filter(single, [f"{number:02}"]), *spare]
            self._many += [label for label in wanted if label not in self._many][:1]
        lists = ascii_uppercase + ascii_lowercase, self._many
        pairs = [(label, row) for labels in lists for row, label in enumerate(labels)]
        read = [(single(label, f" {label}"), row) for label, row in pairs]
        read += [(single(label), row) for row, label in enumerate(digits)]
        read += [(single(*each), row) for row, each in enumerate(_SIDES.values(), MAX_OPTIONS)]
        self.rows = dict(pairs) | {label: row for row, label in enumerate(digits)}
        self.rows |= {label: row for row, label in enumerate(_SIDES, MAX_OPTIONS)}
        self.tokens = {token: row for tokens, row in read for token in tokens}
        if not all(tokens and {self.tokens[t] for t in tokens} == {row} for tokens, row in read):
            raise ModelError("This model's tokenizer cannot tell llama.cpp's answer labels apart.")

    def of(self, question: Question) -> list[str]:
        """Give each option's label. Options that are all named by one letter are their own."""
        names = list(question.options)
        if question.type != "choice" or set(names) <= set(ascii_letters):
            return names
        return (list(ascii_uppercase) if len(names) <= 26 else self._many)[: len(names)]
