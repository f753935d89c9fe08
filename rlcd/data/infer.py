"""The question that a table's label column stands for."""

import re
from collections import Counter
from collections.abc import Iterable

from rlcd.errors import InputError
from rlcd.schema.content import fold
from rlcd.schema.examples import YES_NO
from rlcd.schema.questions import MAX_LEVELS, MAX_OPTIONS, Choice, Noul, Question, Score

_INTEGER = re.compile(r"0|-?[1-9][0-9]?")


def infer_question(column: str, cells: Iterable[str]) -> Question:
    """Make a noul of yes/no cells, a score of a short run of integers, and else a choice."""
    spellings: dict[str, str] = {}
    for cell, _ in Counter(filter(None, map(str.strip, cells))).most_common():
        spellings.setdefault(fold(cell), cell)
    name = column.replace("_", " ")
    if spellings and spellings.keys() <= YES_NO.keys():
        return Noul(name if name.endswith("?") else f'Does "{name}" apply?')
    if not 2 <= len(spellings) <= MAX_OPTIONS:
        raise InputError(
            f"Column {column!r} has {len(spellings)} different labels, and a question needs 2 to "
            f"{MAX_OPTIONS}. Check that --label names the right column."
        )
    instructions = name if name.endswith("?") else f"What is the {name}?"
    if len(spellings) > 2 and all(map(_INTEGER.fullmatch, spellings)):
        levels = range(min(map(int, spellings)), max(map(int, spellings)) + 1)
        if len(levels) <= MAX_LEVELS:
            return Score(instructions, [str(level) for level in levels])
    return Choice(instructions, dict.fromkeys(sorted(spellings.values())))
