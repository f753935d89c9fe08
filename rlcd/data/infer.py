"""The question that a table's label column stands for."""

import re
from collections import Counter
from collections.abc import Iterable

from rlcd.data.cells import is_fraction, without_zero_decimals
from rlcd.errors import InputError
from rlcd.schema.examples import YES_NO, fold_label
from rlcd.schema.questions import MAX_LEVELS, MAX_OPTIONS, Choice, Noul, Question, Score

_INTEGER = re.compile(r"0|-?[1-9][0-9]?")


def infer_question(column: str, cells: Iterable[str]) -> Question:
    """Make a noul of yes/no or its probability, a score of a run of integers, and else a choice."""
    common = [cell for cell, _ in Counter(filter(None, map(str.strip, cells))).most_common()]
    whole = list(map(without_zero_decimals, common))
    name = column.replace("_", " ")
    if whole and all(fold_label(cell) in YES_NO or is_fraction(cell) for cell in whole):
        return Noul(name if name.endswith("?") else f'Does "{name}" apply?')
    spellings: dict[str, str] = {}
    for cell in whole if all(cell.lstrip("-").isdigit() for cell in whole) else common:
        spellings.setdefault(fold_label(cell), cell)
    if len(spellings) < 2:
        found = f"only the label {common[0]!r}" if common else "no labels"
        raise InputError(
            f"Column {column!r} has {found}, and a question needs two different ones. An empty "
            'cell means unlabelled, so write "no" where that is meant.'
        )
    if len(spellings) > MAX_OPTIONS:
        raise InputError(
            f"Column {column!r} has {len(spellings):,} different labels, and a question takes at "
            f"most {MAX_OPTIONS}. Check that --label names the right column."
        )
    instructions = name if name.endswith("?") else f"What is the {name}?"
    if len(spellings) > 2 and all(map(_INTEGER.fullmatch, spellings)):
        levels = range(min(map(int, spellings)), max(map(int, spellings)) + 1)
        if len(levels) <= MAX_LEVELS:
            return Score(instructions, [str(level) for level in levels])
    return Choice(instructions, dict.fromkeys(sorted(spellings.values())))
