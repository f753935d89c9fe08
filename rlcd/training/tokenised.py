"""Training rows as tokens, checked before any weights load."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlcd.errors import at
from rlcd.model.forest import Tokens
from rlcd.model.heads import Catalogue
from rlcd.model.manifest import Manifest
from rlcd.model.prompt import Renderer
from rlcd.progress import bar
from rlcd.schema.content import Content
from rlcd.schema.examples import Example, Feedback, Label
from rlcd.schema.questions import Question
from rlcd.training.option_sampling import PAGES_TAUGHT


class TokenisedQuestion(NamedTuple):
    """A question, its learned rows if it is taught through them, and its open branches' lengths."""

    question: Question
    rows: list[int] | None
    lengths: list[int]

    @property
    def open_tokens(self) -> int:
        """About the tokens that one label takes through the open read-out."""
        return sum(self.lengths[:PAGES_TAUGHT])


@dataclass(frozen=True, slots=True)
class TokenisedExample:
    """A row's state, its trunk and its labels. `size` counts the tokens that it always takes.

    A `tail` is text that follows the state, at the start of the learned branch.
    """

    state: Content
    trunk: Tokens
    labels: tuple[tuple[TokenisedQuestion, Label, Feedback | None], ...]
    size: int
    tail: Tokens = ()

    @property
    def learned(self) -> bool:
        """Whether it teaches any learned head."""
        return any(asked.rows for asked, *_ in self.labels)

    @property
    def optional_tokens(self) -> int:
        """The tokens that its learned questions would take through the open read-out."""
        return sum(asked.open_tokens for asked, *_ in self.labels if asked.rows)


def tokenise(
    rows: Sequence[Example], manifest: Manifest, renderer: Renderer
) -> list[TokenisedExample]:
    """Tokenise rows, and refuse any that is too long by its place."""
    catalogue, learned = Catalogue(manifest.questions), len(renderer.frame.learned)
    questions: dict[object, TokenisedQuestion] = {}

    def asked(question: Question) -> TokenisedQuestion:
        if question.key not in questions:
            match = catalogue.find(question)
            head = match.rows() if match and match.known.readout == "learned" else None
            lengths = [len(branch.tokens) for branch in renderer.branches(question)]
            questions[question.key] = TokenisedQuestion(question, head, lengths)
        return questions[question.key]

    examples = []
    for row in bar("Reading", len(rows), iterable=rows):
        with at(row.place):
            state = manifest.conform(row.state)[0]
            trunk = array("i", renderer.trunk(state))
            labels = tuple(
                (asked(row.questions[name]), label, row.feedback.get(name))
                for name, label in row.labels.items()
            )
            opened = [each for each, *_ in labels if not each.rows]
            shared = [learned] * (len(opened) < len(labels))
            lengths = shared + [length for each in opened for length in each.lengths]
            renderer.check(len(trunk), max(lengths), sum(lengths))
        size = len(trunk) + sum(shared) + sum(each.open_tokens for each in opened)
        examples.append(TokenisedExample(state, trunk, labels, size))
    return examples
