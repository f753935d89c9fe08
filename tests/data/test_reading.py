import gzip
import json

import pandas
import pytest

from rlcd import Choice, InputError
from rlcd.data.examples import read_training_data
from rlcd.data.split import split
from rlcd.schema.examples import Example, state_hash

TABLE = [
    {"text": 'Café, "now"\nplease', "team": "NA", "urgent": "yes", "stars": "1"},
    {"text": "007", "team": "None", "urgent": "no", "stars": "3"},
    {"text": "a; b; c; d; e", "team": "007", "urgent": "", "stars": "2"},
    {"text": "last", "team": "NA", "urgent": "no", "stars": "3"},
]
FRAME, LABELS = pandas.DataFrame(TABLE), ["team", "urgent", "stars"]
CSV = FRAME.to_csv(index=False)
FORMS = {
    "bom.csv": lambda p: p.write_text(CSV, encoding="utf-8-sig"),
    "semicolons.csv": lambda p: FRAME.to_csv(p, sep=";", index=False, lineterminator="\r\n"),
    "indexed.csv": lambda p: FRAME.to_csv(p),
    "gaps.csv": lambda p: p.write_text("\n" + CSV.replace("\n007", "\n,,,\n\n007") + ",,,\n"),
    "sloppy.csv": lambda p: p.write_text(CSV.replace("last,NA,no", "last, na ,No ")),
    "tabs.tsv": lambda p: FRAME.to_csv(p, sep="\t", index=False),
    "book.xlsx": lambda p: FRAME.astype({"stars": int}).to_excel(p, index=False),
    "table.parquet": lambda p: FRAME.astype({"stars": int}).to_parquet(p),
    "array.json": lambda p: p.write_text(json.dumps(TABLE)),
    "lines.jsonl.gz": lambda p: p.write_bytes(
        gzip.compress("\n".join(map(json.dumps, TABLE)).encode())
    ),
}


def read(path, labels=LABELS, **options):
    rows, _ = read_training_data(path, labels, **options)
    return [(row.state, row.questions, row.labels) for row in rows]


def test_a_table_gives_a_question_of_each_type_and_text_stays_text():
    rows = read(TABLE)
    team, urgent, stars = rows[0][1].values()
    assert (team.options, urgent.type, stars.criteria) == (
        ("007", "NA", "None"),
        "noul",
        list("123"),
    )
    assert rows[1][0] == "007"
    assert rows[2][2] == {"team": (1, 0, 0), "stars": (0, 1, 0)}


@pytest.mark.parametrize("name", FORMS)
def test_files_as_people_save_them_read_alike(name, tmp_path):
    FORMS[name](tmp_path / name)
    assert read(tmp_path / name) == read(TABLE)


def test_several_state_columns_must_be_named_and_give_an_object():
    with pytest.raises(InputError, match=r"--state.*'text', 'urgent', 'stars'"):
        read(TABLE, ["team"])
    assert read(TABLE, ["team"], state=["text", "stars"])[1][0] == {"text": "007", "stars": "3"}


def test_a_group_comes_from_a_column_or_a_field_and_is_not_the_state():
    table = [{"text": "a", "user": " u1 ", "late": "yes"}, {"text": "b", "user": "", "late": "no"}]
    rows, columns = read_training_data(table, ["late"], group="user")
    assert [row.group for row in rows] == ["u1", ""] and columns.state == ["text"]
    records = [{"state": "a", "labels": {}, "user": 7}, {"state": "b", "labels": {}}]
    rows, _ = read_training_data(records, questions=rows[0].questions, group="user")
    assert [row.group for row in rows] == ["7", ""]
    with pytest.raises(InputError, match=r"no column 'usr' to group by.*'user'"):
        read_training_data(table, ["late"], group="usr")
    with pytest.raises(InputError, match="both the group and a label"):
        read_training_data(table, ["late"], group="late")


def test_labels_may_stand_inside_their_questions():
    question = {"type": "noul", "instructions": "Late?", "label": True}
    assert read([{"state": "x", "questions": {"late": question}}], [])[0][2] == {"late": (0, 1)}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"text,team\nx,a\ny,refnud\n", r'a.csv, line 3: team: label "refnud".*\(a, b\)'),
        ("a.csv", b"text,team\nx, y,a\n", "line 2: column 3 has a value"),
        ("a.csv", b'text,team\nx,a\n"open,b\ny,a\n', "line 3: .*quotation marks"),
        ("a.csv", b"My tickets\ntext,team\nx,a\n", "title above the header"),
        ("a.csv", b"text,team\ncaf\xe9,a\n", "not UTF-8"),
        ("a.csv", b"text,team,team\nx,a,b\n", "two columns are named 'team'"),
        ("a.csv", b"", "no rows"),
        (
            "a.jsonl",
            b'{"state": "x", "labels": {}}\n{"state": \n',
            "line 2: this is not valid JSON",
        ),
        ("a.jsonl", b'{"state": 4, "labels": {}}', "line 1: state: expected text"),
        ("a.jsonl", b'{"state": "x", "labels": {"taem": "a"}}', "line 1: 'taem' is not a question"),
        (
            "a.jsonl",
            b'{"state": "x", "feedback": {"team": {"answer": "a"}}}',
            "line 1: team: feedb",
        ),
        (
            "a.jsonl",
            b'{"state": "x", "labels": {}}\n{"state": "y", "labels": ["a"]}',
            "line 2: labels",
        ),
        ("a.jsonl.gz", b"plain", "cannot read it"),
        ("a.xlsx", b"plain", "cannot read it"),
    ],
)
def test_bad_input_names_its_place_and_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, [], questions={"team": Choice("?", {"a": None, "b": None})})


def test_a_mistyped_path_is_not_sent_to_the_hub():
    with pytest.raises(InputError, match="there is no such file"):
        read("private/tickets.csv")


def rows(count):
    return [Example(f"row {n}", {}, {"q": (1.0, 0.0)}) for n in range(count)]


def test_copies_stay_together_and_every_class_trains():
    rare = [Example(f"rare {n}", {}, {f"q{n}": (0.0, 1.0)}) for n in range(30)]
    copies = [Example(f" ROW  {n}", {}, {"q": (1.0, 0.0)}) for n in range(200)]
    parts = split(rows(200) + copies + rare, 0.4)
    hashes = [
        {state_hash(r.state) for r in p} for p in (parts.train, parts.calibration, parts.test)
    ]
    assert all(hashes) and sum(map(len, hashes)) == 230
    assert all(row in parts.train for row in rare)


def test_a_trained_row_is_never_held_out_later():
    trained = {state_hash(row.state) for row in split(rows(300), 0.1).train}
    later = split(rows(900), 0.5, trained)
    assert not trained & {state_hash(row.state) for row in later.calibration + later.test}


def test_the_sample_is_varied_and_has_ambiguous_rows(root):
    sample, _ = read_training_data(root / "data/support.jsonl")
    assert len({state_hash(row.state) for row in sample}) == 800
    assert {q.type for q in sample[0].questions.values()} == {"noul", "choice", "score"}
    assert sum(any(max(y) < 1 for y in row.labels.values()) for row in sample) > 50
