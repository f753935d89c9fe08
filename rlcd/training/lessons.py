"""Training rows as tokens, checked before any weights load."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rlcd.errors import at
from rlcd.model.forest import Tokens
from rlcd.model.heads import Catalogue, KnownQuestion
from rlcd.model.prompt import Renderer
from rlcd.progress import bar
from rlcd.schema.examples import Example, Feedback, Label
from rlcd.schema.questions import Question


class Topic(NamedTuple):
    """A question, its learned rows if it is taught through them, and its open branch's length."""

    question: Question
    rows: list[int] | None
    open_tokens: int


@dataclass(frozen=True, slots=True)
class Lesson:
    """A row's trunk and its labels. `size` counts the tokens that it always takes."""

    trunk: Tokens
    labels: tuple[tuple[Topic, Label, Feedback | None], ...]
    size: int

    @property
    def optional_tokens(self) -> int:
        """The tokens that its learned questions would take through the open read-out."""
        return sum(topic.open_tokens for topic, *_ in self.labels if topic.rows)


def make_lessons(
    rows: Sequence[Example], known: Mapping[str, KnownQuestion], renderer: Renderer
) -> list[Lesson]:
    """Tokenise rows, and refuse any that is too long by its place."""
    catalogue, learned = Catalogue(known), len(renderer.frame.learned)
    topics: dict[object, Topic] = {}

    def topic(question: Question) -> Topic:
        if question.key not in topics:
            match = catalogue.find(question)
            head = match.rows() if match and match.known.readout == "learned" else None
            topics[question.key] = Topic(question, head, len(renderer.branch(question).tokens))
        return topics[question.key]

    lessons = []
    for row in bar("Reading", len(rows), iterable=rows):
        with at(row.place):
            trunk = array("i", renderer.trunk(row.state))
            labels = tuple(
                (topic(row.questions[name]), label, row.feedback.get(name))
                for name, label in row.labels.items()
            )
            lengths = [each.open_tokens for each, *_ in labels if not each.rows]
            lengths += [learned] * any(each.rows for each, *_ in labels)
            renderer.check(len(trunk), max(lengths), sum(lengths))
        lessons.append(Lesson(trunk, labels, len(trunk) + sum(lengths)))
    return lessons
