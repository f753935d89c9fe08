"""The words of a prompt, as data: rlcd's own, or those that a published model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rlcd.model.pages import NONE
from rlcd.schema.content import as_text
from rlcd.schema.questions import Question


@dataclass(frozen=True)
class Template:
    """The text around a state and a question. The defaults are rlcd's own prompt.

    `before_state` and `after_state` are tokenised with the state. With `sides`, a noul lists its
    two options as a choice does, under these texts unless it describes them. A `verbatim` prompt
    shows a choice as it was sent, where rlcd's own sorts it and leaves empty descriptions out.
    """

    name: str = "rlcd"
    before_state: str = ""
    empty_state: str = ""
    after_state: str = ""
    before_question: str = "\n\nQuestion: "
    empty_question: str = "Which fits best?"
    before_options: str = ""
    after_code: str = ". "
    last_line: str = "Reply with the letter."
    sides: list[str] = field(default_factory=list)
    verbatim: bool = False

    def lines(self, question: Question, order: Sequence[int], codes: Sequence[str]) -> list[str]:
        """Write a question with the options in `order`. They end just before the last line."""
        instructions = (question.instructions or None) if self.verbatim else question.instructions
        asked = self.before_question + (as_text(instructions) or self.empty_question)
        if question.type == "noul" and not self.sides:
            no, yes = question.descriptions
            sides = [f"{side}: {text}" for side, text in (("Yes", yes), ("No", no)) if text]
            return [asked, *sides, "Yes or No?"] if sides else [f"{asked} Yes or No?"]
        shown = range(2) if question.type == "noul" else order  # A side never changes its code.
        texts = (self._option(question, option) for option in shown)
        options = (code + self.after_code + text for code, text in zip(codes, texts, strict=False))
        return [asked + self.before_options, *options, self.last_line]

    def _option(self, question: Question, option: int) -> str:
        if option == len(question.options):
            return NONE
        name, text = question.options[option], question.descriptions[option]
        if question.type == "noul":
            return self.sides[option] if text in ("", "{}", "[]") else text
        if question.type == "score":
            return text
        if self.verbatim and question.criteria[name] is not None:
            return f"{as_text(name)}: {text}"
        return ": ".join(filter(None, (as_text(name), text)))
