import pyarrow
import pytest
from pyarrow import parquet

import rlcd
from rlcd.data.examples import read_training_data


def record(name, criteria, label):
    question = {"type": "choice", "instructions": "Which?", "criteria": criteria}
    return {"state": "x", "questions": {name: question}, "labels": {name: label}}


def through_parquet(rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), "rows.parquet")
    return read_training_data("rows.parquet")[0]


def test_a_record_keeps_just_its_own_questions():
    rows = [record("a", {"x": None, "y": "Why"}, "x"), record("b", {"v": None, "w": None}, "w")]
    got, clean = through_parquet(rows), read_training_data(rows)[0]
    assert [(r.questions, r.labels) for r in got] == [(r.questions, r.labels) for r in clean]


def test_options_that_differ_by_row_are_not_pooled():
    rows = [record("a", {"A": "Sun", "B": "Moon"}, "A"), record("a", {"1": "Oak", "2": "Elm"}, "2")]
    with pytest.raises(rlcd.InputError, match=r"row 2: the options of 'a' differ by row"):
        through_parquet(rows)
