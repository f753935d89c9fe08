"""Writing rows as CSV, JSON Lines, Parquet or a workbook, in flat memory. Text stays text."""

import csv
import io
import itertools
import json
import math
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from rlcd.data.cells import cell_text
from rlcd.data.tables import Row
from rlcd.errors import InputError
from rlcd.schema.content import as_text

Rows = Callable[[], Iterable[dict[str, Any]]]
"""Gives the same rows at every call, since a table's columns must be known before its first row."""

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")
_PARQUET_BATCH, _SPOOL_BATCH = 4096, 64
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 2**20 - 1, 2**14, 2**15 - 1
_EXACT_BELOW = 10**15  # A spreadsheet keeps 15 digits of a number.
_OTHER_FORMAT = "Write .csv, .jsonl or .parquet instead."


def check_format(out: Path) -> None:
    """Refuse a file name that no writer takes."""
    if out.suffix.lower() not in _WRITERS:
        raise InputError(f"{out}: --out must end in one of {', '.join(_WRITERS)}.")


def fitting(rows: Iterable[Row], out: Path) -> Iterator[Row]:
    """Pass rows on, and refuse the first that a file of this name could not hold whole."""
    workbook = out.suffix.lower() == ".xlsx"
    for number, (place, row) in enumerate(rows, 1):
        if workbook and number > _SHEET_ROWS:
            raise InputError(f"{place}: a workbook holds {_SHEET_ROWS:,} rows. {_OTHER_FORMAT}")
        for name, cell in row.items() if workbook else ():
            if len(_text(cell).encode("utf-16-le")) > 2 * _CELL_LENGTH:
                raise InputError(
                    f"{place}: {name!r} is longer than the {_CELL_LENGTH:,} characters that a "
                    f"workbook's cell holds. {_OTHER_FORMAT}"
                )
        yield place, row


def write_rows(rows: Rows, path: Path) -> None:
    """Write the format that `path` ends in."""
    _WRITERS[path.suffix.lower()](rows, path)


def write_stream(rows: Iterable[dict[str, Any]], path: Path) -> None:
    """Write rows that are costly to make. A table reads them twice, from a nameless file."""
    if _WRITERS[path.suffix.lower()] is _write_lines:
        _write_lines(lambda: rows, path)
        return
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        count = 0
        for batch in _batches(lambda: rows, _SPOOL_BATCH):
            pickle.dump(batch, spool)
            count += 1

        def again() -> Iterator[dict[str, Any]]:
            spool.seek(0)
            for _ in range(count):
                yield from pickle.load(spool)

        write_rows(again, path)


def json_line(row: dict[str, Any]) -> str:
    """Give a row as a line of JSON Lines."""
    return json.dumps(row, default=str) + "\n"


def _write_lines(rows: Rows, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(map(json_line, rows()))


def _write_csv(rows: Rows, path: Path) -> None:
    columns = _columns(rows)
    # The byte-order mark is how Excel knows UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(name)) for name in columns] for row in rows())


def _cell(value: Any) -> Any:
    """Keep a spreadsheet from running a CSV file's text as a formula."""
    if not isinstance(value, str):
        return _text(value) if isinstance(value, (dict, list)) else value
    if not value.startswith(_FORMULA_STARTS):
        return value
    return value if _NEGATIVE_NUMBER.fullmatch(value) else f"'{value}"


def _write_workbook(rows: Rows, path: Path) -> None:
    from xlsxwriter import Workbook

    columns = _columns(rows)
    if len(columns) > _SHEET_COLUMNS:
        raise InputError(f"A workbook holds {_SHEET_COLUMNS:,} columns. {_OTHER_FORMAT}")
    options = {"constant_memory": True, "use_zip64": True, "tmpdir": path.parent}
    with Workbook(path, options) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        header = {name: name for name in columns}
        for number, row in enumerate(itertools.chain([header], rows())):
            for column, name in enumerate(columns):
                cell: Any = row.get(name)
                if isinstance(cell, bool):
                    sheet.write_boolean(number, column, cell)
                elif _is_exact(cell):
                    sheet.write_number(number, column, cell)
                elif text := _text(cell):  # The general `write` would make formulas and links.
                    sheet.write_string(number, column, text)


def _is_exact(cell: Any) -> bool:
    if isinstance(cell, int):
        return abs(cell) < _EXACT_BELOW
    return isinstance(cell, float) and math.isfinite(cell)


def _write_parquet(rows: Rows, path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    types = _arrow_types(rows)
    schema = pyarrow.schema((as_text(k), kind or pyarrow.string()) for k, kind in types.items())
    with parquet.ParquetWriter(path, schema) as writer:
        for batch in _batches(rows, _PARQUET_BATCH):
            arrays = []
            for name, kind in types.items():
                cells = [row.get(name) for row in batch]
                arrays.append(cells if kind else [c if c is None else _text(c) for c in cells])
            writer.write_table(pyarrow.table(arrays, schema=schema))


def _arrow_types(rows: Rows) -> dict[str, Any]:
    """Find each column's type. It is None where Parquet has none for all the cells."""
    import pyarrow
    from pyarrow import parquet

    types: dict[str, Any] = {}
    for batch in _batches(rows, _PARQUET_BATCH):
        for name in dict.fromkeys(name for row in batch for name in row):
            if (known := types.setdefault(name, pyarrow.null())) is None:
                continue
            try:
                found = pyarrow.array([row.get(name) for row in batch]).type
                if found != known:
                    both = [pyarrow.schema({"cell": kind}) for kind in (known, found)]
                    schema = pyarrow.unify_schemas(both, promote_options="permissive")
                    parquet.write_table(schema.empty_table(), io.BytesIO())
                    types[name] = schema.types[0]
            except (pyarrow.ArrowException, OverflowError, UnicodeError):
                types[name] = None
    return {name: None if kind == pyarrow.null() else kind for name, kind in types.items()}


def _batches(rows: Rows, size: int) -> Iterator[list[dict[str, Any]]]:
    stream = iter(rows())
    return iter(lambda: list(itertools.islice(stream, size)), [])


def _columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(rows())))


def _text(cell: Any) -> str:
    nested = isinstance(cell, dict | list)
    return as_text(json.dumps(cell, ensure_ascii=False, default=str) if nested else cell_text(cell))


_WRITERS = {
    ".csv": _write_csv,
    ".jsonl": _write_lines,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
