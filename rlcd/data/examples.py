"""Examples from rows, which are either records or the lines of a table."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rlcd.data.files import Row, cell_text, read_questions, read_rows
from rlcd.data.infer import infer_question
from rlcd.errors import InputError, at
from rlcd.schema.content import Content, check_content
from rlcd.schema.examples import NO_FEEDBACK, Example, parse_feedback, parse_label
from rlcd.schema.questions import Question, Questions, parse_questions

_T = TypeVar("_T")


@dataclass(frozen=True)
class Columns:
    """Where a table keeps its state, and the label of each question id."""

    state: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)


def read_training_data(
    source: Any,
    labels: Sequence[str] = (),
    state: Sequence[str] = (),
    questions: Any = None,
    known: Questions | None = None,
    unlabelled: bool = False,
    group: str | None = None,
) -> tuple[list[Example], Columns]:
    """Read a whole labelled source, working out a table's columns and questions.

    `known` holds a starting model's questions, which serve where the data defines none. With
    `unlabelled`, a table needs no column of labels. `group` names the column or field that
    related rows share.
    """
    rows = list(read_rows(source))
    if not rows:
        raise InputError(f"{source}: there are no rows.")
    given = read_questions(questions) if questions is not None else None
    names = list(dict.fromkeys(name for _, row in rows for name in row))
    if group is not None and group not in names:
        raise InputError(f"There is no column {group!r} to group by. Found {_listed(names)}.")
    if not labels and any(_is_record(row) for _, row in rows):
        shared = given or questions_beside(source) or known
        return list(to_examples(rows, shared, Columns(), group=group)), Columns()
    labels = labels or [name for name in given or known or {} if name in names]
    if not labels and not unlabelled:
        raise InputError(f"Name each column of labels with --label. Found {_listed(names)}.")
    if group in labels:
        raise InputError(f"Column {group!r} cannot be both the group and a label.")
    names = [name for name in names if name != group or name in state]
    columns = _choose_columns(names, labels, state, given)
    asked = dict(given or known or {}) if unlabelled else {}
    for name, column in columns.labels.items():
        cells = (cell_text(row.get(column)) for _, row in rows)
        asked[name] = (given or known or {}).get(name) or infer_question(column, cells)
    return list(to_examples(rows, asked, columns, group=group)), columns


def questions_beside(source: Any) -> dict[str, Question] | None:
    """Read the `questions.json` that lies beside a file of records, if there is one."""
    if not isinstance(source, str | os.PathLike) or not Path(source).is_file():
        return None
    path = Path(source).with_name("questions.json")
    return read_questions(path) if path.is_file() else None


def to_examples(
    rows: Iterable[Row],
    questions: Questions | None,
    columns: Columns,
    labelled: bool = True,
    group: str | None = None,
) -> Iterator[Example]:
    """Check each row. `questions` serve the rows that bring none; labels are read if asked."""
    for place, row in rows:
        with at(place):
            table = columns.state and all(name in row for name in columns.state)
            if table or not (_is_record(row) or "state" in row):
                state, asked = _table_state(row, columns.state), questions
                cells = {name: row.get(columns.labels.get(name, name)) for name in asked or {}}
                values: Mapping[str, Any] = {k: _table_label(cell) for k, cell in cells.items()}
            else:
                state, asked, values = _record_parts(row, questions)
            if not asked:
                raise InputError("this row has no questions. Give them with --questions FILE.")
            labels = _parse_each(asked, values, parse_label) if labelled else {}
            reports = row.get("feedback") if labelled and not table else None
            told = (
                _parse_each(asked, reports, parse_feedback) if isinstance(reports, Mapping) else {}
            )
        feedback = {name: each for name, (_, each) in told.items() if name not in labels}
        labels = {name: label for name, (label, _) in told.items()} | labels
        related = "" if group is None else cell_text(row.get(group)).strip()
        yield Example(state, asked, labels, place, feedback or NO_FEEDBACK, related)


def _is_record(row: Mapping[str, Any]) -> bool:
    return any(isinstance(row.get(name), Mapping) for name in ("labels", "questions", "feedback"))


def _record_parts(
    row: Mapping[str, Any], shared: Questions | None
) -> tuple[Content, Questions | None, Mapping[str, Any]]:
    state = check_content(row.get("state"), ("state",))
    own = row.get("questions")
    asked = shared if own is None else parse_questions(own)
    if not _is_record(row) and row.get("labels") is None:
        return state, asked, {name: _table_label(row.get(name)) for name in asked or {}}
    values = row.get("labels") or {}
    if not isinstance(values, Mapping):
        raise InputError("expected an object of question ids and labels", ("labels",))
    inline = {name: q.get("label") for name, q in (own or {}).items() if isinstance(q, Mapping)}
    return state, asked, {**inline, **values}


def _parse_each(
    questions: Questions, values: Mapping[str, Any], parse: Callable[[Question, Any], _T]
) -> dict[str, _T]:
    parsed = {}
    for name, value in values.items():
        if name not in questions:
            raise InputError(f"{name!r} is not a question's id. The ids are {_listed(questions)}.")
        if value is not None:
            try:
                parsed[name] = parse(questions[name], value)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
    return parsed


def _table_label(cell: Any) -> Any:
    if isinstance(cell, dict | list) or (isinstance(cell, float) and 0 < cell < 1):
        return cell
    return cell_text(cell).strip() or None


def _table_state(row: Mapping[str, Any], names: Sequence[str]) -> Content:
    if not names and len(row) == 1:
        names = list(row)
    if not names or any(name not in row for name in names):
        wanted = f"the column {_listed(names)}" if names else '"state"'
        raise InputError(
            f"expected {wanted}, and found {_listed(row)}. Name the state's column with --state."
        )
    cells = {name: row[name] for name in names}
    state = {k: v if isinstance(v, dict | list) else cell_text(v) for k, v in cells.items()}
    return check_content(state if len(names) > 1 else state[names[0]], ("state",))


def _choose_columns(
    names: list[str], labels: Sequence[str], state: Sequence[str], given: Questions | None
) -> Columns:
    if missing := [name for name in (*labels, *state) if name not in names]:
        raise InputError(f"There is no column {_listed(missing)}. Found {_listed(names)}.")
    if both := [name for name in state if name in labels]:
        raise InputError(f"Column {_listed(both)} cannot be both the state and a label.")
    if not state:
        state = [name for name in names if name not in labels]
        if len(state) != 1:
            raise InputError(
                "Name the column that the model should read with --state, once for each. "
                f"Besides the labels there are: {_listed(state) or 'none'}."
            )
    if given and len(given) == len(labels) == 1:
        return Columns(list(state), {next(iter(given)): labels[0]})
    if given and (unasked := [name for name in labels if name not in given]):
        raise InputError(f"No question has the id {_listed(unasked)}. Found {_listed(given)}.")
    return Columns(list(state), {name: name for name in labels})


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
