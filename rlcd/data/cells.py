"""What a table's cell means, whether its file keeps types or only text."""

import datetime
import re
from typing import Any

from rlcd.schema.questions import Question

_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)[.,]0{1,2}")
_FRACTION = re.compile(r"0?[.,][0-9]+|[1-9](\.[0-9]+)?[eE]-[0-9]+")


def is_missing(cell: Any) -> bool:
    """Say whether a cell is None, or the NaN or NaT that stands for it in a typed column."""
    return cell is None or (isinstance(cell, float | datetime.datetime) and cell != cell)


def cell_text(cell: Any) -> str:
    """Give a typed cell as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if is_missing(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)


def without_zero_decimals(text: str) -> str:
    """Turn 3.0 into 3. One empty cell makes pandas write a column of integers that way."""
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def is_fraction(text: str) -> bool:
    """Say whether text is a decimal number from 0 up to 1."""
    return bool(_FRACTION.fullmatch(text))


def cell_label(question: Question, cell: Any) -> Any:
    """Give a cell in the form of a record's label, or None if it is empty."""
    if isinstance(cell, dict | list):
        return cell
    text = cell_text(cell).strip()
    if not text:
        return None
    if question.type == "noul" and is_fraction(text):
        return float(text.replace(",", "."))
    named = text in question.options or text in question.descriptions
    return text if named else without_zero_decimals(text)
