"""Rows of named cells from delimited text and from workbooks."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rlcd.data.cells import cell_text
from rlcd.errors import InputError

Row = tuple[str, dict[str, Any]]
"""A row's place, for error messages, and its fields."""

_Line = tuple[str, list[str]]
_LONGEST_CELL = 32 * 2**20
_SAMPLED_LINES = 100
_QUOTED = re.compile(r'"([^"]*)"?')


def read_delimited(path: Path, file: Iterator[str]) -> Iterator[Row]:
    """Stream the rows of text whose cells are parted by commas, semicolons or tabs."""
    csv.field_size_limit(_LONGEST_CELL)
    start = list(itertools.islice(file, _SAMPLED_LINES))
    separators = "\t,;" if ".tsv" in map(str.lower, path.suffixes) else ",;\t"
    bare = _QUOTED.sub(lambda quoted: "text" if quoted[1] else "", "".join(start)).splitlines()
    samples = {
        each: list(filter(_filled, (line.split(each) for line in bare))) for each in separators
    }
    separator = max(separators, key=lambda each: _fit(samples[each]))
    sample = samples[separator]
    header = sample[_title_lines(sample)] if sample else []
    reader = csv.reader(
        itertools.chain(start, file),
        delimiter=separator,
        skipinitialspace=len(header) > 1 and all(name[:1] == " " for name in header[1:]),
        strict=True,
    )

    def lines() -> Iterator[_Line]:
        first = 1
        try:
            for cells in reader:
                yield f"{path}, line {first}", cells
                first = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {first}: {error}. Check the quotation marks in this row: a cell "
                "that starts with one must end with one, and double those inside it."
            ) from None

    return _under_header(lines())


def read_workbook(path: Path) -> Iterator[Row]:
    """Read the one visible sheet that holds anything, as the CSV file saved from it would be.

    A cell that is merged down several rows counts for each of them.
    """
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

    merges = path.suffix.lower() != ".ods"
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = [
                book.get_sheet_by_name(each.name, load_merged_cells=merges)
                for each in book.sheets_metadata
                if each.visible == SheetVisibleEnum.Visible
            ]
    except CalamineError as error:
        raise InputError(f"{path}: cannot read it: {error}") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        return iter(())
    if len(sheets) > 1:
        names = ", ".join(repr(sheet.name) for sheet in sheets)
        raise InputError(
            f"{path}: several sheets hold data ({names}). Hide all but the one to read, or save "
            "that one as a file of its own."
        )
    grid = [
        [cell.value if isinstance(cell, CellError) else cell_text(cell) for cell in cells]
        for cells in sheets[0].to_python(skip_empty_area=False, preserve_errors=True)
    ]
    for (top, left), (bottom, right) in sheets[0].merged_cell_ranges if merges else ():
        for cells in grid[top + 1 : bottom + 1]:
            if left == right < len(cells) and _filled(cells):
                cells[left] = grid[top][left]
    return _under_header((f"{path}, row {number}", cells) for number, cells in enumerate(grid, 1))


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _title_lines(sample: Sequence[list[str]]) -> int:
    """Count the lines of one cell that stand above a table of several columns."""
    count = next((n for n, cells in enumerate(sample) if _filled(cells) > 1), 0)
    # In a file of one column, a line that holds the separator is no header.
    wide = sum(len(cells) > 1 for cells in sample[count:])
    indexed = count and _is_indexed(sample)
    return count if wide > 1 and 2 * wide >= len(sample) and not indexed else 0


def _is_indexed(sample: Sequence[list[str]]) -> bool:
    """Say whether the first column is pandas' index: numbers under no name."""
    return not sample[0][0] and all(cells[0].isdigit() for cells in sample[1:])


def _fit(sample: Sequence[list[str]]) -> int:
    """Count the lines that a separator parts into a header and rows that fit under it."""
    table = sample[_title_lines(sample) :]
    return sum(1 < len(cells) <= len(table[0]) for cells in table)


def _under_header(lines: Iterable[_Line]) -> Iterator[Row]:
    """Name each row's cells, leaving out titles, empty rows and repeats of the header."""
    filled = (line for line in lines if any(map(str.strip, line[1])))
    start = list(itertools.islice(filled, _SAMPLED_LINES))
    if not start:
        return
    (header_place, header), *start = start[_title_lines([cells for _, cells in start]) :]
    names = [name.strip() for name in header]
    if repeated := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(
            f"{header_place}: two columns are named {repeated[0]!r}. Rename one, or if this is "
            "not the header, make the names of the columns the first row."
        )
    # Some programs end every row with a separator. A single row that is longer has been shifted.
    width = max(len(names), min((len(cells) for _, cells in start), default=0))
    for place, cells in itertools.chain(start, filled):
        if len(names) > 1 and [cells[0].lstrip("\ufeff"), *cells[1:]] == header:
            continue
        row = {}
        for number, (name, cell) in enumerate(itertools.zip_longest(names, cells, fillvalue="")):
            if name:
                row[name] = cell
            elif number >= width or (cell.strip() and not (number == 0 and cell.isdigit())):
                raise InputError(
                    f"{place}: column {number + 1} has no name in the header ({header_place}). "
                    "Name it, remove any title above the header, or put quotation marks around "
                    "text that holds the separator."
                )
        yield place, row
