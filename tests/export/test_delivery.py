"""An export for another runtime says what it will deliver, and is refused if that is much less."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import rlcd
from rlcd.backbones.registry import open_model
from rlcd.cli.main import main
from rlcd.exporting.runtimes import delivery
from rlcd.exporting.runtimes.open_copy import as_sent
from rlcd.model.folder import Folder
from rlcd.schema.examples import Example
from tests import toy
from tests.export import cases


def export(model, out, *flags, target="transformers"):
    return main(["export", str(model), "--target", target, "--out", str(out), *map(str, flags)])


def test_learned_heads_are_refused_with_a_setting_that_cures_it(trained, opened, tmp_path, capsys):
    new = toy.write(tmp_path / "data", toy.records(30, seed=1))
    assert export(trained, tmp_path / "e", "--data", new) == 2
    said = capsys.readouterr().err
    assert "clearly worse" in said and "from the base with readout=open." in said
    assert [path.name for path in tmp_path.iterdir()] == ["data"]

    assert export(trained, tmp_path / "e", "--data", new, "--accept-drift") == 0
    assert "clearly worse" in capsys.readouterr().out
    assert "clearly worse" in (tmp_path / "e" / "README.md").read_text()

    # It finds its own held-out rows, and measures on no others.
    assert export(opened, tmp_path / "e", "--overwrite") == 0
    rows = Folder.read(tmp_path / "e").figures()["rows"]
    assert rows == open_model(opened).figures()["rows"]
    assert f"on {rows} rows that the model did not train on" in capsys.readouterr().out
    assert not Folder.read(tmp_path / "e").seen("trained").complete


def test_a_question_that_the_rows_do_not_label_is_not_passed_unmeasured(trained, tmp_path, capsys):
    rows = [row | {"labels": {"loud": row["labels"]["loud"]}} for row in toy.records(30, seed=1)]
    data = toy.write(tmp_path / "data", rows)
    assert export(trained, tmp_path / "e", "--data", data) == 2
    assert "Too few of the rows label" in capsys.readouterr().err
    assert export(trained, tmp_path / "e", "--data", data, "--accept-drift") == 0
    assert "for want of labelled rows: colour, size." in (tmp_path / "e" / "README.md").read_text()


def test_without_unseen_rows_it_is_refused_or_says_that_nothing_was_measured(
    opened, tmp_path, capsys
):
    source = shutil.copytree(opened, tmp_path / "m")
    (source / "calibration.json").unlink()
    assert export(source, tmp_path / "e") == 2
    assert export(source, tmp_path / "e", "--data", toy.write(tmp_path, toy.records(25))) == 2
    assert capsys.readouterr().err.count("Name some with --data") == 2
    assert export(source, tmp_path / "e", "--accept-drift") == 0
    assert "NOT measured" in (tmp_path / "e" / "README.md").read_text()
    own = open_model(source).manifest.questions["loud"].calibration.temperature
    assert cases.read_json(tmp_path / "e" / "decision.json")["temperature"][
        "noul"
    ] == pytest.approx(own)


def test_rlcd_says_that_it_does_not_run_such_an_export(base, tmp_path):
    assert export(base(), tmp_path / "e") == 0
    with pytest.raises(rlcd.ModelError, match="--target transformers, which rlcd does not run"):
        rlcd.load(tmp_path / "e")


def test_overwrite_replaces_an_earlier_export_and_nothing_else(base, tmp_path):
    pytest.importorskip("gguf", reason="it is in the gguf extra")
    out = tmp_path / "e"
    assert export(base(), out, target="gguf") == 0
    (out / "notes.txt").write_text("mine")
    assert export(base(), out) == 2
    assert export(base(), out, "--overwrite") == 0
    assert (out / "notes.txt").exists() and not (out / "model.gguf").exists()
    other = shutil.copytree(base(), tmp_path / "other")
    assert export(base(), other, "--overwrite", target="gguf") == 2
    assert not (other / "model.gguf").exists()


def test_an_encoder_and_bits_for_transformers_are_refused(base, encoder, tmp_path, capsys):
    assert export(encoder(), tmp_path / "e", target="gguf") == 2
    assert "--target onnx" in capsys.readouterr().err
    assert export(base(), tmp_path / "e", "--bits", 8) == 2
    assert "takes none" in capsys.readouterr().err


def test_a_question_is_listed_in_a_form_that_every_runtime_takes(base):
    frame = open_model(base()).manifest.frame
    assert as_sent(rlcd.Noul(None, {"Yes": "Loud"}), frame).to_json() == {
        "type": "noul",
        "instructions": "",
        "criteria": {"true": "Loud"},
    }
    assert as_sent(rlcd.Choice("Which?", {"b": None, "a": "1"}), frame).options == ("a", "b")


def test_temperatures_are_recovered_and_no_row_is_answered_by_its_own_fit():
    random, question = np.random.default_rng(0), {"q": rlcd.Noul("Is it?")}
    gaps = random.normal(size=600) * 6
    yes = random.random(600) < 1 / (1 + np.exp(-gaps / 3))
    rows = [Example("", question, {"q": (1.0 - y, float(y))}) for y in yes]
    logits = [{"q": np.array([0, gap])} for gap in gaps]
    groups, own = [["noul"], ["choice"]], {"noul": 1.0, "choice": 7.0}
    fitted, answers = delivery.fit_temperatures(rows, logits, groups, own)
    assert fitted == {"noul": pytest.approx(3, rel=0.2), "choice": 7}
    assert delivery.fit_temperatures(rows[:19], logits[:19], groups, own)[0] == own

    flipped = [replace(rows[0], labels={"q": rows[0].labels["q"][::-1]}), *rows[1:]]
    again = delivery.fit_temperatures(flipped, logits, groups, own)[1]
    assert again[0] == answers[0] and again[1] != answers[1]
