"""Typed questions, in the shape of the System One protocol."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from rlcd.errors import InputError, UnsupportedError
from rlcd.schema.content import Content, as_text, check_content, describe, fold, fold_wording

MAX_OPTIONS = 255
MAX_LEVELS = 10


@dataclass(frozen=True)
class Question:
    """What the three types share. Every vector of probabilities follows the order of `options`."""

    type: ClassVar[str]
    instructions: Content | None = None
    criteria: Any = None

    def __post_init__(self) -> None:
        if self.instructions is not None:
            check_content(self.instructions, ("instructions",))
        if self.criteria is not None:
            check_content(self.criteria, ("criteria",))

    @cached_property
    def options(self) -> tuple[str, ...]:
        """The names of the possible answers."""
        return tuple(self._described())

    @cached_property
    def descriptions(self) -> tuple[str, ...]:
        """The text of each option, empty where it has none."""
        return tuple(map(as_text, self._described().values()))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The options as a reader knows them."""
        if self.type == "noul":
            return "no", "yes"
        worded = self.type == "score" and len(set(self.descriptions) - {""}) == len(self.options)
        return self.descriptions if worded else self.options

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """Equal for questions that are worded and ordered exactly alike."""
        return self.type, as_text(self.instructions), self.options, self.descriptions

    @cached_property
    def stem(self) -> tuple[str, str]:
        """Equal for questions that may differ in their options alone."""
        return self.type, fold_wording(as_text(self.instructions))

    @cached_property
    def identity(self) -> tuple[Any, ...]:
        """Equal for questions that are the same but for option order, case and punctuation."""
        index = next(each for each in self._indexes if len(each) == len(self.options))
        return self.stem, frozenset(index)

    def positions_in(self, other: "Question") -> list[int] | None:
        """Find each option among those of `other`; None if that is a different question.

        Option order never matters. Case, spacing and punctuation matter only where options would
        collide. A choice may ask for a subset, and a score may list its levels in reverse.
        """
        if self.stem != other.stem:
            return None
        if self.type != "choice" and self.options != other.options:
            return None
        for mine, theirs in zip(self._indexes, other._indexes, strict=True):
            distinct = len(mine) == len(self.options) and len(theirs) == len(other.options)
            if distinct and mine.keys() <= theirs.keys():
                return [theirs[option] for option in mine]
        return None

    def to_json(self) -> dict[str, Any]:
        """Give the question as a request holds it."""
        fields = {"type": self.type, "instructions": self.instructions, "criteria": self.criteria}
        return {name: value for name, value in fields.items() if value is not None}

    @cached_property
    def _indexes(self) -> list[dict[tuple[str, str], int]]:
        """Positions by loose wording, then by folded name, then by exact name."""
        pairs = list(enumerate(zip(self.options, self.descriptions, strict=True)))
        return [
            {(fold_wording(name), fold_wording(text)): i for i, (name, text) in pairs},
            {(fold(name), fold(text)): i for i, (name, text) in pairs},
            {(name, fold(text)): i for i, (name, text) in pairs},
        ]

    def _described(self) -> dict[str, Content | None]:
        raise NotImplementedError

    def _check_criteria(self, shape: Any, form: str, most: int) -> None:
        if not isinstance(self.criteria, shape):
            kind = "missing" if self.criteria is None else "value_error"
            raise InputError(f"expected {form}, not {describe(self.criteria)}", ("criteria",), kind)
        if not 1 <= len(self.criteria) <= most:
            raise InputError(f"expected 1 to {most}, not {len(self.criteria)}", ("criteria",))

    def _check_descriptions(self) -> None:
        for name, content in self._described().items():
            if not isinstance(name, str):
                raise InputError(f"option name {describe(name)} is not text", ("criteria",))
            if content is not None:
                check_content(content, ("criteria", name))


@dataclass(frozen=True)
class Noul(Question):
    """A yes/no question. `criteria` may describe `true` and `false`, or `yes` and `no`."""

    type = "noul"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.criteria, dict | None):
            raise InputError('expected an object with "true", "false" or both', ("criteria",))
        keys = [key for key, text in (self.criteria or {}).items() if text is not None]
        if unknown := [key for key in keys if _side(key) is None]:
            raise InputError(
                f'expected "true" or "false", not {describe(unknown[0])}', ("criteria",)
            )
        if len(set(map(_side, keys))) < len(keys):
            raise InputError("a side is described twice", ("criteria",))
        self._check_descriptions()
        if not (as_text(self.instructions).strip() or any(self.descriptions)):
            raise InputError("a noul needs instructions or a described side", ("instructions",))

    def _described(self) -> dict[str, Content | None]:
        given = {
            _side(key): text for key, text in (self.criteria or {}).items() if text is not None
        }
        return {side: given.get(side) for side in ("false", "true")}


def _side(key: Any) -> str | None:
    return {"true": "true", "yes": "true", "false": "false", "no": "false"}.get(fold(str(key)))


@dataclass(frozen=True)
class Choice(Question):
    """One of up to 255 options. `criteria` maps each name to its description or None."""

    type = "choice"

    def __post_init__(self) -> None:
        self._check_criteria(dict, "an object of option names and descriptions", MAX_OPTIONS)
        super().__post_init__()
        self._check_descriptions()

    def _described(self) -> dict[str, Content | None]:
        return self.criteria


@dataclass(frozen=True)
class Score(Question):
    """A level on a scale of up to 10. `criteria` lists the levels, lowest first."""

    type = "score"

    def __post_init__(self) -> None:
        self._check_criteria(list, "an array of levels, lowest first", MAX_LEVELS)
        super().__post_init__()
        for level, content in enumerate(self.criteria):
            check_content(content, ("criteria", level))
        # Answers repeat the levels, for as long as a model remembers the question.
        object.__setattr__(self, "criteria", deepcopy(self.criteria))

    def positions_in(self, other: Question) -> list[int] | None:
        if (positions := super().positions_in(other)) is not None:
            return positions
        turned = Question.positions_in(self._reversed, other)
        return turned and turned[::-1]

    @cached_property
    def identity(self) -> tuple[Any, ...]:
        levels = tuple(map(fold_wording, self.descriptions))
        return self.stem, min(levels, levels[::-1])

    @cached_property
    def _reversed(self) -> "Score":
        return Score(self.instructions, self.criteria[::-1])

    def _described(self) -> dict[str, Content | None]:
        return {str(level): content for level, content in enumerate(self.criteria)}


Questions = Mapping[str, Question]
_TYPES: dict[str, type[Question]] = {kind.type: kind for kind in (Noul, Choice, Score)}


def parse_questions(value: Any, strict: bool = True) -> dict[str, Question]:
    """Check a mapping of ids to questions, given as objects or as JSON.

    The protocol ignores keys that it does not know, so a request's questions are not `strict`.
    """
    if not isinstance(value, Mapping) or not value:
        kind = "missing" if value is None else "value_error"
        raise InputError("expected an object with at least one question", ("questions",), kind)
    return {name: _parse_question(name, question, strict) for name, question in value.items()}


def _parse_question(name: Any, value: Any, strict: bool) -> Question:
    if not isinstance(name, str) or not name:
        raise InputError("a question's id must be text, and not empty", ("questions",))
    loc = ("questions", name)
    if isinstance(value, Question):
        return value
    if not isinstance(value, Mapping):
        raise InputError(f"expected a question object, not {describe(value)}", loc)
    kind = value.get("type")
    if kind == "box":
        raise UnsupportedError("box questions need images, which rlcd does not read", loc)
    if not isinstance(kind, str) or kind not in _TYPES:
        raise InputError(f"expected noul, choice or score, not {describe(kind)}", (*loc, "type"))
    criteria = value.get("criteria")
    if kind == "noul" and isinstance(criteria, dict) and not strict:
        exact = {key for key in ("true", "false") if criteria.get(key) is not None}
        criteria = {
            k: v for k, v in criteria.items() if k in exact or _side(k) not in {None, *exact}
        }
    try:
        return _TYPES[kind](value.get("instructions"), criteria)
    except InputError as error:
        raise type(error)(error.message, (*loc, kind, *error.loc), error.kind) from None
