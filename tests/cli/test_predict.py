import csv
import json
import re
import subprocess
import sys
import tracemalloc
from functools import partial

import pandas
import pytest

import rlcd
from rlcd import storage
from rlcd.data import table_output
from rlcd.sampler import model as sampler
from rlcd.sampler.model import Model
from tests import toy
from tests.training.test_processes import launch

LOUD = {"loud": toy.QUESTIONS["loud"]}


@pytest.fixture
def answer(run, base, tmp_path):
    """Runs `predict` on a table's column "text", with a tiny base."""

    def command(data, *flags, questions=LOUD, status=0):
        path = tmp_path / "asked.json"
        if not path.exists():
            path.write_text(json.dumps(questions))
        options = "--state", "text", "--questions", path, "--precision", "fp32"
        return run("predict", base(), data, *options, *flags, status=status)

    return command


@pytest.fixture
def calls(monkeypatch):
    """Counts the rows that are answered, and interrupts the eleventh."""
    made, answers = [], Model.answers

    def counted(*args):
        made.append(1)
        if len(made) == 11:
            raise KeyboardInterrupt
        return answers(*args)

    monkeypatch.setattr(Model, "answers", counted)
    return made


def table(path, rows):
    frame = pandas.DataFrame(rows)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_csv(path, index=False)
    return path


def numbered(count):
    return [{"id": f"{n:03}", "text": f"row {n}"} for n in range(count)]


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def test_both_formats_keep_the_users_columns_and_agree(answer, tmp_path):
    rows = [
        {"id": "007", "text": 'Café, "now"\r\nplease', "note": "NA"},
        {"id": "008", "text": "", "note": ""},
    ]
    data = table(tmp_path / "in.csv", rows)
    printed = [json.loads(line) for line in answer(data, questions=toy.QUESTIONS).splitlines()]
    answer(data, "--out", tmp_path / "out.jsonl")
    answer(data, "--out", tmp_path / "out.csv")
    assert read(tmp_path / "out.jsonl") == printed
    for row, line, cells in zip(rows, printed, read(tmp_path / "out.csv"), strict=True):
        assert list(line.items())[:3] == list(cells.items())[:3] == list(row.items())
        colour, loud, size = line["answers"].values()
        assert cells["answers.colour.choice"] == colour["choice"]
        assert float(cells["answers.colour.probability"]) == max(colour["probabilities"].values())
        assert float(cells["answers.loud.noul"]) == loud["noul"]
        assert float(cells["answers.size.score"]) == size["score"]


def test_formulas_stay_text_and_numbers_stay_numbers(answer, tmp_path):
    formulas, numbers = ["=1+1", "+44 20", "-2+3", "@SUM(A1)", "\t=1"], ["-5", "-0,5", "-1e-05"]
    data = table(tmp_path / "in.csv", [{"text": "x", "=note": n} for n in formulas + numbers])
    answer(data, "--out", tmp_path / "out.csv")
    written = [row["'=note"] for row in read(tmp_path / "out.csv")]
    assert written == [f"'{formula}" for formula in formulas] + numbers
    assert [json.loads(line)["=note"] for line in answer(data).splitlines()] == formulas + numbers


def test_a_missing_number_is_written_as_valid_json(answer, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "x", "sum": NaN}')
    assert '"sum": null' in answer(tmp_path / "in.jsonl")


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_it_resumes_where_it_stopped(answer, calls, suffix, tmp_path):
    data, out = table(tmp_path / "in.csv", numbered(30)), tmp_path / f"out{suffix}"
    answer(data, "--out", out, status=130)
    assert not out.exists()
    answer(data, "--out", out)
    assert [row["id"] for row in read(out)] == [row["id"] for row in numbered(30)]
    assert len(calls) == 31 and list(tmp_path.glob("out.*")) == [out]


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_share_what_one_left_and_write_it_in_order(
    run, base, calls, root, tmp_path, monkeypatch
):
    data, ranks = toy.write(tmp_path, toy.records(29)), tmp_path / "ranks"
    words = "predict", base(), data, "--device", "cpu", "--precision", "fp32", "--out"
    run(*words, tmp_path / "out.jsonl", status=130)
    monkeypatch.setenv("RANKS_FILE", str(ranks))
    options = ["--config_file", "recipes/accelerate/ddp.yaml"]
    launch(root, options, [*words, tmp_path / "out.jsonl"], "tests.cli.dealt")
    assert sorted(ranks.read_text()) == ["0"] * 10 + ["1"] * 9
    run(*words, tmp_path / "alone.jsonl")
    for got, alone in zip(*(read(tmp_path / f"{n}.jsonl") for n in ("out", "alone")), strict=True):
        assert got["state"] == alone["state"]
        assert toy.numbers(got["answers"]) == pytest.approx(toy.numbers(alone["answers"]), abs=1e-5)
    assert not list(tmp_path.glob("*.unfinished"))


def test_the_process_ends_with_the_commands_status_and_all_of_its_output(root):
    code = (
        "import atexit, rlcd.cli.main as cli\n"
        "cli.main = lambda: atexit.register(print, 'handler') and print('answer') or 3\n"
        "cli.program()"
    )
    done = subprocess.run([sys.executable, "-E", "-c", code], cwd=root, capture_output=True)
    assert (done.returncode, done.stdout.split()) == (3, [b"answer", b"handler"])


def test_several_processes_need_an_output_file(answer, tmp_path, monkeypatch):
    for name, value in (("LOCAL_RANK", "0"), ("WORLD_SIZE", "2")):
        monkeypatch.setenv(name, value)
    assert "--out" in answer(table(tmp_path / "in.csv", numbered(1)), status=2)


def test_it_starts_again_if_the_questions_changed(run, base, calls, tmp_path):
    data, out = toy.write(tmp_path, toy.records(15)), tmp_path / "out.jsonl"
    run("predict", base(), data, "--out", out, status=130)
    (tmp_path / "questions.json").write_text(json.dumps(LOUD))
    run("predict", base(), data, "--out", out)
    assert [list(row["answers"]) for row in read(out)] == [["loud"]] * 15


def test_an_interruption_leaves_no_half_of_a_table(answer, tmp_path, monkeypatch):
    def interrupt(value):
        raise KeyboardInterrupt

    data, out = table(tmp_path / "in.csv", numbered(3)), tmp_path / "out.csv"
    with monkeypatch.context() as patch:
        patch.setattr(table_output, "_cell", interrupt)
        answer(data, "--out", out, status=130)
    assert not out.exists()
    answer(data, "--out", out)
    assert len(read(out)) == 3 and list(tmp_path.glob("out.*")) == [out]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"body": "x"}, "line 31: expected the column 'text'"),
        ({"text": "x", "answers": {"text": ["mine"]}}, "line 31: the answers would replace"),
        ({"text": "7" * 40_000}, "line 31: .*tokens"),
    ],
)
def test_a_bad_last_row_stops_it_before_any_work(
    answer, calls, last, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(sampler, "_ROWS_AT_ONCE", 4)
    data = toy.write(tmp_path, [*numbered(30), last])
    assert re.search(message, answer(data, "--out", tmp_path / "out.csv", status=2))
    assert not calls and not list(tmp_path.glob("out.*"))


def test_it_refuses_an_empty_file_and_an_existing_output(answer, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n")
    assert "no rows" in answer(tmp_path / "in.csv", status=2)
    assert "exists" in answer(tmp_path / "in.csv", "--out", tmp_path / "in.csv", status=2)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_memory_does_not_grow_with_the_file(answer, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_ROWS_AT_ONCE", 32)
    monkeypatch.setattr("rlcd.data.files._PARQUET_BATCH", 32)

    def peak(count):
        data = table(tmp_path / f"in{suffix}", [{"text": "x", "note": "n" * 50_000}] * count)
        tracemalloc.start()
        try:
            answer(data, "--out", tmp_path / "out.jsonl", "--overwrite")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    answer(table(tmp_path / "warm.csv", numbered(1)))
    # Keeping the 400 further rows would take 20 MB.
    assert peak(650) - peak(250) < 5e6


def test_a_table_gives_a_score_on_the_users_own_scale(answer, tmp_path):
    stars = {"stars": {"type": "score", "criteria": ["1", "2", "3", "4", "5"]}}
    data = table(tmp_path / "in.csv", numbered(1))
    said = json.loads(answer(data, questions=stars))["answers"]["stars"]
    answer(data, "--out", tmp_path / "out.csv")
    [row] = read(tmp_path / "out.csv")
    assert float(row["answers.stars.score"]) == pytest.approx(said["score"] + 1)
    assert (
        int(row["answers.stars.level"])
        == int(max(said["legend"], key=said["probabilities"].get)) + 1
    )


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_an_earlier_runs_answers_go(answer, suffix, tmp_path):
    earlier = {
        "text": "x",
        "answers.loud.x_act": True,
        "answers.old.label": "a",
        "answers.old.probabilities.a": 1.0,
        "answers.old.choice": "a",
        "answers.mine": 1,
    }
    answer(table(tmp_path / "in.csv", [earlier]), "--out", tmp_path / f"out{suffix}")
    [row] = read(tmp_path / f"out{suffix}")
    assert row.pop("answers.loud.x_act", "False") == "False"
    assert row.keys() & earlier.keys() == {"text", "answers.mine"}


def test_a_second_run_on_the_same_output_is_refused(answer, tmp_path):
    data, out = table(tmp_path / "in.csv", numbered(3)), tmp_path / "out.jsonl"
    with storage.drafting(out):
        assert "Another rlcd command is writing" in answer(data, "--out", out, status=2)
    answer(data, "--out", out)
    assert len(read(out)) == 3


def test_mending_a_row_keeps_the_answers_of_the_others(answer, calls, tmp_path):
    rows, out = numbered(30), tmp_path / "out.csv"
    answer(table(tmp_path / "in.csv", rows), "--out", out, status=130)
    rows[0]["text"] = "mended"
    answer(table(tmp_path / "in.csv", rows), "--out", out)
    assert len(calls) == 11 + 21 and read(out)[0]["text"] == "mended"


def test_a_limit_answers_the_first_rows_and_leaves_nothing_else(answer, tmp_path):
    answer(table(tmp_path / "in.csv", numbered(9)), "--limit", 2, "--out", tmp_path / "o" / "a.csv")
    [out] = (tmp_path / "o").iterdir()
    assert [row["id"] for row in read(out)] == ["000", "001"]


def test_every_format_gives_the_same_decisions(answer, tmp_path):
    data, frames = table(tmp_path / "in.csv", numbered(3)), []
    lines = [json.loads(line) for line in answer(data, questions=toy.QUESTIONS).splitlines()]
    workbook = partial(pandas.read_excel, engine="openpyxl")
    for suffix, load in (
        ("csv", pandas.read_csv),
        ("xlsx", workbook),
        ("parquet", pandas.read_parquet),
    ):
        answer(data, "--probabilities", "--out", tmp_path / f"out.{suffix}")
        frames.append(load(tmp_path / f"out.{suffix}").drop(columns="id"))
        pandas.testing.assert_frame_equal(frames[0], frames[-1], check_dtype=False)
    for line, (_, row) in zip(lines, frames[0].iterrows(), strict=True):
        for name, said in line["answers"].items():
            assert row[f"answers.{name}.label"] == said["x_label"]
            assert row[f"answers.{name}.probability"] == pytest.approx(said["x_probability"])
        assert row["answers.size.probabilities.huge"] == pytest.approx(
            line["answers"]["size"]["probabilities"]["2"]
        )


def test_a_cell_too_long_for_a_workbook_stops_it_before_any_work(answer, calls, tmp_path):
    data = table(tmp_path / "in.csv", [{"text": "x", "note": "\U0001f600" * 16_384}])
    assert "line 2: 'note' is longer" in answer(data, "--out", tmp_path / "out.xlsx", status=2)
    assert not calls


def test_ids_in_a_column_without_a_name_are_kept(answer, tmp_path):
    (tmp_path / "in.csv").write_text(",text\n1001,a\n1002,b\n")
    answer(tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    assert [next(iter(row.values())) for row in read(tmp_path / "out.csv")] == ["1001", "1002"]


def test_a_trained_model_answers_in_the_words_of_its_table(run, encoder, tmp_path):
    rows = [
        {
            "text": row["state"],
            "loud": "NY"[row["labels"]["loud"]],
            "stars": row["labels"]["size"] + 3,
            "tags": ", ".join(
                ["Red"] * ("red" in row["state"]) + ["big"] * ("huge" in row["state"])
            ),
        }
        for row in toy.records(200)
    ]
    data, labels = table(tmp_path / "in.csv", rows), ["loud", "stars"]
    settings = {"base": encoder(), "epochs": 1, "folds": 0, "baseline_rows": 0, "out": "m"}
    rlcd.train(data, label=labels, tags="tags", **settings)
    run("predict", "m", data, "--out", tmp_path / "out.csv")
    written = read(tmp_path / "out.csv")
    said = {name: {row[f"answers.{name}.label"] for row in written} for name in [*labels, "tags"]}
    assert said["loud"] == {"N", "Y"} and said["stars"] == {"3", "4", "5"}
    assert {frozenset(filter(None, each.split("; "))) for each in said["tags"]} == {
        frozenset(each) for each in ([], ["Red"], ["big"], ["Red", "big"])
    }
