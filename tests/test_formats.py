"""What each released format stored still opens, whole. The files in formats/ never change."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import huggingface_hub
import pytest

import rlcd
from rlcd.cli.main import main
from rlcd.data.evidence import unseen, with_families
from rlcd.data.examples import read_training_data
from rlcd.data.log import Log
from rlcd.model import published
from rlcd.schema.examples import Example
from rlcd.server.served import Served
from tests import toy

V1 = Path(__file__).with_name("formats") / "v1"
V2, V3, V4 = (V1.with_name(f"v{number}") for number in (2, 3, 4))
EXPECTED = json.loads((V1 / "expected.json").read_bytes())


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """A folder names its base as on the Hub."""
    bases = {"tests/tiny": V1 / "base", "tests/published": V4 / "base"}
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: bases[name])


# A processor with VNNI multiplies in int8, and any other in fp32.
@pytest.mark.parametrize(("name", "rounding"), [("model", 1e-4), ("export", 1e-4), ("int8", 0.05)])
def test_a_stored_model_gives_its_answers(name, rounding):
    model = rlcd.load(V1 / name, device="cpu", precision="fp32")
    assert {key: q.to_json() for key, q in model.questions.items()} == toy.QUESTIONS
    for state, expected in EXPECTED[name].items():
        answers = model.decide(state, EXPECTED["questions"])
        assert toy.numbers(answers) == pytest.approx(toy.numbers(expected), abs=rounding)
        for key, answer in answers.items():
            for field in ("x_readout", "x_calibrated", "x_act"):
                assert answer.get(field) == expected[key].get(field)


@pytest.mark.parametrize(
    "path",
    [
        *(V2 / name for name in ("model", "encoder", "onnx")),
        *(V3 / name for name in ("model", "export")),
        *(V4 / name for name in ("model", "published", "export")),
    ],
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_a_later_format_gives_its_answers_and_its_name(path):
    name, rounding = path.name, 0.05 if path.name == "onnx" else 1e-4
    if name == "onnx":
        pytest.importorskip("onnxruntime", reason="it is in the onnx extra")
    stored = json.loads(path.with_name("expected.json").read_bytes())
    model = rlcd.load(path, device="cpu", precision="fp32")
    for state, expected in zip(stored["states"], stored[name]["answers"], strict=True):
        answers = model.decide(state, stored["questions"])
        assert toy.numbers(answers) == pytest.approx(toy.numbers(expected), abs=rounding)
        for key, answer in answers.items():
            for field in ("x_readout", "x_calibrated", "x_act"):
                assert answer.get(field) == expected[key].get(field)
    with closing(Served(model)) as served:
        assert served.pinned_name == stored[name]["name"]


def test_format_3_keeps_its_targets_its_limits_and_its_users_words():
    manifest = rlcd.load(V3 / "model").manifest
    assert manifest.questions["loud"].costs == {"0": 2}
    assert manifest.questions["kind"].max_error == {"0": 0.3, "*": 0.2}
    assert manifest.questions["kind"].max_entropy and manifest.probe_temperatures
    assert manifest.columns.yes_no == {"loud": ["N", "Y"]}
    assert manifest.columns.tags == {"tags": {"tags.huge": "huge", "tags.red": "red"}}


def test_format_4_answers_from_its_stored_prompt_and_not_from_todays(monkeypatch):
    monkeypatch.setattr(published, "TEMPLATES", {})
    frame = rlcd.load(V4 / "export").manifest.frame
    assert frame.bidirectional and frame.template.empty_state == "(empty)"


def test_stored_fingerprints_still_find_their_rows_relatives():
    stored = json.loads((V2 / "expected.json").read_bytes())
    rows = with_families(
        [Example(state, {}, {}, group=group) for state, group in stored["relatives"]]
    )
    folder = rlcd.load(V2 / "model").folder
    assert unseen(rows, folder.seen("trained"), folder.seen("calibrated")) == rows[-1:]


def test_format_1_takes_its_shape_from_its_columns_and_migrates_whole(tmp_path):
    path = shutil.copytree(V1 / "model", tmp_path / "old") / "rlcd.json"
    columns = {"columns": {"state": ["subject", "body"], "labels": {}}}
    path.write_text(json.dumps(json.loads(path.read_bytes()) | columns))
    manifest = rlcd.load(path.parent).manifest
    assert repr(manifest.conform({"body": 1, "subject": "s"})) == repr(
        ({"subject": "s", "body": "1"}, True)
    )
    assert not manifest.conform({"body": "b"})[1]

    data = toy.write(tmp_path, toy.records(100, seed=11))
    assert main(["calibrate", str(V1 / "model"), str(data), "--out", "new"]) == 0
    old, new = rlcd.load(V1 / "model").folder, rlcd.load("new").folder
    assert (old.manifest.format, new.manifest.format) == (1, 4)
    assert (
        new.seen("trained").batches[0].keys.tolist() == old.seen("trained").batches[0].keys.tolist()
    )
    assert new.recipe() == old.recipe() and (new.heads().weight == old.heads().weight).all()
    assert (
        toy.seen(rlcd.load("new"), [{"state": row["state"] + "."} for row in toy.records(50)]) > 10
    )


def test_a_stored_model_keeps_its_pinned_name():
    with closing(Served(rlcd.load(V1 / "model", device="cpu"))) as served:
        assert served.pinned_name == "model@002b3363cdc4"


def test_a_stored_model_remembers_its_rows_and_can_be_trained_on():
    old = rlcd.load(V1 / "model").folder
    assert len(old.seen("trained").batches[0].keys) == EXPECTED["trained_rows"]
    assert old.figures()["rows"] > 0 and old.recipe()["epochs"] == 6
    new = rlcd.train(list(toy.records(20, seed=3)), base=V1 / "model", out="m", **toy.QUICK)
    kept, added = new.folder.seen("trained").batches
    assert kept.keys.tolist() == old.seen("trained").batches[0].keys.tolist() and len(added.keys)


def test_a_stored_log_gives_its_records_and_takes_more_feedback(tmp_path):
    path = Path(shutil.copyfile(V1 / "decisions.db", tmp_path / "decisions.db"))
    with closing(Log(path, create=True)) as log:
        assert list(log.records()) == EXPECTED["log"]
        log.add_feedback("req_2", {"loud": {"label": True}})
    rows, _ = read_training_data(path)
    assert [len(row.labels) for row in rows] == [2, 1, 1]


def test_format_1_cannot_show_what_calibrated_it_later_until_it_is_calibrated_again(tmp_path):
    figures = shutil.copytree(V1 / "model", tmp_path / "old") / "figures.json"
    figures.write_text(
        json.dumps({k: v for k, v in json.loads(figures.read_bytes()).items() if k != "history"})
    )
    data = str(toy.write(tmp_path, toy.records(100, seed=11)))
    assert main(["compare", str(V1 / "model"), str(figures.parent), data, "--skip-trained"]) == 2
    assert main(["calibrate", str(figures.parent), data, "--out", "new"]) == 0
    assert rlcd.load("new").folder.seen("calibrated").complete
