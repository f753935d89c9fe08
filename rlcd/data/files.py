"""Rows from files, Hub data sets and Python objects, each with the place it came from."""

import csv
import gzip
import itertools
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from rlcd.data.log import Log, is_log
from rlcd.errors import InputError, at
from rlcd.schema.questions import Question, parse_questions

Row = tuple[str, dict[str, Any]]
"""A row's place, for error messages, and its fields."""

_HUB_NAME = re.compile(r"(?P<name>[\w.-]+/[\w.-]+)(:(?P<config>[\w.-]*))?(:(?P<split>\w+))?")
_LONGEST_CELL = 32 * 2**20


def read_rows(source: Any) -> Iterator[Row]:
    """Stream the rows of a file, a Hub data set, a Dataset, a DataFrame or a list of dicts."""
    if isinstance(source, str | os.PathLike):
        return _read_named(os.fspath(source))
    if hasattr(source, "to_json") and hasattr(source, "iloc"):
        source = json.loads(source.to_json(orient="records", date_format="iso"))
    elif hasattr(source, "features"):
        source = _with_class_names(source)
    elif isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(
            f"Expected a file name, a Dataset, a DataFrame or a list of rows, not a "
            f"{type(source).__name__}. Of a DatasetDict, pass one split."
        )
    return _objects((f"row {number}", row) for number, row in enumerate(source, 1))


def read_questions(source: Any) -> dict[str, Question]:
    """Check questions that are given as a mapping or as the name of a JSON file."""
    if not isinstance(source, str | os.PathLike):
        return parse_questions(source)
    with at(os.fspath(source)):
        try:
            value = json.loads(Path(source).read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the questions: {error}") from None
        return parse_questions(value)


def _read_named(name: str) -> Iterator[Row]:
    path = Path(name)
    reader = _READERS.get(Path(name.lower().removesuffix(".gz")).suffix)
    if not path.is_file():
        hub = _HUB_NAME.fullmatch(name)
        # A mistyped path must not be sent to the Hub as a name.
        if reader or not hub or Path(path.parts[0]).exists():
            raise InputError(f"{name}: there is no such file.")
        yield from _read_hub(name, hub)
        return
    if is_log(path):
        reader = _read_log
    if reader is None:
        raise InputError(f"{name}: expected a file ending in one of {', '.join(_READERS)}.")
    try:
        yield from reader(path)
    except UnicodeDecodeError:
        raise InputError(f"{name}: this is not UTF-8 text. Save it again as UTF-8.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{name}: cannot read it: {error}") from None


def _open(path: Path) -> IO[str]:
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def _objects(rows: Iterable[tuple[str, Any]]) -> Iterator[Row]:
    for place, row in rows:
        if not isinstance(row, Mapping):
            raise InputError(f"{place}: expected an object, not a {type(row).__name__}.")
        yield place, dict(row)


def _parse_json(place: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: this is not valid JSON ({error}).") from None


def _read_json_lines(path: Path) -> Iterator[Row]:
    with _open(path) as file:
        lines = ((f"{path}, line {n}", line) for n, line in enumerate(file, 1) if line.strip())
        yield from _objects((place, _parse_json(place, line)) for place, line in lines)


def _read_json(path: Path) -> Iterator[Row]:
    with _open(path) as file:
        value = _parse_json(str(path), file.read())
    items = value if isinstance(value, list) else [value]
    return _objects((f"{path}, item {number}", item) for number, item in enumerate(items, 1))


def _read_delimited(path: Path) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    with _open(path) as file:
        start = list(itertools.islice(file, 20))
        unquoted = re.sub(r'"[^"]*"', "", "".join(start)).splitlines()
        header = next((line for line in unquoted if line.strip()), "")
        delimiter = max("\t,;" if ".tsv" in path.suffixes else ",;\t", key=header.count)
        reader = csv.reader(itertools.chain(start, file), delimiter=delimiter, strict=True)

        def lines() -> Iterator[tuple[str, list[str]]]:
            first = 1
            try:
                for cells in reader:
                    yield f"{path}, line {first}", cells
                    first = reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {first}: {error}. Check the quotation marks in this row."
                ) from None

        yield from _under_header(lines())


def _read_excel(path: Path) -> Iterator[Row]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(path)
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
        ]
    except CalamineError as error:
        raise InputError(f"{path}: cannot read it: {error}") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if len(sheets) != 1:
        names = ", ".join(sheet.name for sheet in sheets) or "none"
        raise InputError(f"{path}: expected one sheet with data, and found: {names}.")
    return _under_header(
        (f"{path}, row {number}", [cell_text(cell) for cell in cells])
        for number, cells in enumerate(sheets[0].to_python(skip_empty_area=False), 1)
    )


def cell_text(cell: Any) -> str:
    """Give a typed cell as a CSV file would hold it."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else str(cell)


def _under_header(lines: Iterator[tuple[str, list[str]]]) -> Iterator[Row]:
    """Name the cells of each row by the first line that holds anything."""
    filled = ((place, cells) for place, cells in lines if any(map(str.strip, cells)))
    header_place, header = next(filled, ("", []))
    names = [name.strip() for name in header]
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{header_place}: two columns are named {repeated[0]!r}. Rename one.")
    for place, cells in filled:
        row = {}
        for number, (name, cell) in enumerate(itertools.zip_longest(names, cells, fillvalue="")):
            if name:
                row[name] = cell
            elif cell.strip() and not (number == 0 and cell.isdigit()):  # pandas' index column
                raise InputError(
                    f"{place}: column {number + 1} has a value, but no name in the header "
                    f"({header_place}). Remove any title above the header, and put quotation "
                    "marks around text that holds the separator."
                )
        yield place, row


def _read_parquet(path: Path) -> Iterator[Row]:
    from pyarrow import ArrowException, parquet

    try:
        batches = parquet.ParquetFile(path).iter_batches()
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except ArrowException as error:
        raise InputError(f"{path}: cannot read it: {error}") from None


def _read_log(path: Path) -> Iterator[Row]:
    with closing(Log(path)) as log, closing(log.records()) as records:
        yield from ((f"{path}, request {each['request_id']}", each) for each in records)


def _read_hub(name: str, parts: re.Match[str]) -> Iterator[Row]:
    from datasets import load_dataset

    try:
        data = load_dataset(parts["name"], parts["config"] or None, split=parts["split"] or "train")
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: no such file, and not loadable from the Hub: {error}") from None
    return ((f"{name}, row {n}", row) for n, row in enumerate(_with_class_names(data), 1))


def _with_class_names(data: Any) -> Iterator[dict[str, Any]]:
    """Give a Dataset's rows with each class index as its name; -1 marks an unlabelled row."""
    classes = {k: v.names for k, v in (data.features or {}).items() if hasattr(v, "names")}
    for row in data:
        yield row | {
            key: None if row[key] in (None, -1) else names[row[key]]
            for key, names in classes.items()
        }


_READERS = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json,
    ".parquet": _read_parquet,
    ".xlsx": _read_excel,
    ".xls": _read_excel,
    ".ods": _read_excel,
}
