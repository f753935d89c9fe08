import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import rlcd
from rlcd.backbones.causal.shapes import SHAPES
from rlcd.backbones.registry import open_model
from rlcd.training import trainer
from rlcd.training.planning import make_plan
from rlcd.training.recipe import make_recipe, shipped_recipes
from tests import tiny, toy

STATE = "17 huge red!"


@pytest.fixture
def small(tmp_path):
    return toy.write(tmp_path / "data", toy.records(60))


def test_a_model_learns_all_three_types_and_says_how_it_compares(trained):
    answers = rlcd.load(trained).decide(STATE)
    assert answers["colour"]["choice"] == "red"
    assert answers["loud"]["noul"] > 0.9
    assert answers["size"]["score"] > 1.8
    assert all(each["x_calibrated"] and each["x_act"] for each in answers.values())
    baselines = open_model(trained).figures()["questions"]["colour"]["baselines"]
    assert set(baselines) == {"constant guess", "untrained base", "TF-IDF"}
    assert baselines["constant guess"]["verdict"] == "better"
    assert baselines["untrained base"]["rows"] == 200


def test_the_folder_holds_no_rows_or_pickles_and_records_each_choice(trained, toy_data):
    files = [path for path in trained.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors", ".yaml", ".md"}
    state = json.loads(toy_data.read_text().splitlines()[0])["state"].encode()
    assert not any(state in path.read_bytes() for path in files)
    assert "/" not in (trained / "adapter/adapter_config.json").read_text()
    assert json.loads((trained / "questions.json").read_text()) == toy.QUESTIONS
    recipe = open_model(trained).recipe()
    assert None not in [recipe[key] for key in ("batch_tokens", "method", "open_share", "reward")]
    assert make_recipe(trained / "recipe.yaml", {}).epochs == 3


def test_a_model_that_learned_nothing_is_said_not_to_beat_a_guess(base, tmp_path, capsys):
    rows = [
        {"state": mine["state"], "labels": theirs["labels"]}
        for mine, theirs in zip(toy.records(200), toy.records(200, seed=1), strict=True)
    ]
    rlcd.train(rows, questions=toy.QUESTIONS, base=base(), out=tmp_path / "m", **toy.QUICK)
    assert "does NOT clearly beat: constant guess" in capsys.readouterr().out


def test_soft_and_missing_labels_train_and_unlabelled_rows_are_counted(base, tmp_path, capsys):
    labels = [{"colour": {"red": 0.7, "blue": 0.3}}, {"loud": 0.25, "size": [0.5, 0.5, 0]}, {}]
    rows = [{"state": f"row {n}", "labels": labels[n % 3]} for n in range(90)]
    model = rlcd.train(rows, questions=toy.QUESTIONS, base=base(), out=tmp_path / "m", **toy.QUICK)
    assert "30 rows that have no label" in capsys.readouterr().err
    answers = model.decide("row 1000")
    assert answers["colour"]["probabilities"]["red"] == pytest.approx(0.7, abs=0.1)
    assert answers["loud"]["noul"] == pytest.approx(0.25, abs=0.1)


def test_questions_that_differ_by_row_train_through_the_open_read_out(base, tmp_path):
    def row(n):
        question = {
            "type": "choice",
            "instructions": f"Pick {n}",
            "criteria": {"a": None, "b": None},
        }
        return {"state": f"row {n}", "questions": {"pick": question}, "labels": {"pick": "a"}}

    settings = toy.QUICK | {"epochs": 3, "learning_rate": 5e-3, "holdout": 0.5}
    model = rlcd.train([row(n) for n in range(140)], base=base(), out=tmp_path / "m", **settings)
    assert model.questions == {}
    answer = model.decide("row 999", row(999)["questions"])["pick"]
    assert (answer["x_readout"], answer["x_calibrated"]) == ("open", False)
    assert model.manifest.open_temperatures["choice"] != 1


@pytest.mark.parametrize("kind", ["DataFrame", "Dataset"])
def test_tables_in_memory_train(kind, base, tmp_path):
    import datasets
    import pandas

    rows = [{"text": row["state"], **row["labels"]} for row in toy.records(40)]
    table = pandas.DataFrame(rows) if kind == "DataFrame" else datasets.Dataset.from_list(rows)
    settings = {"label": ["colour", "loud", "size"], "base": base(), "out": tmp_path / "m"}
    model = rlcd.train(table, **settings, **toy.QUICK)
    assert [each.type for each in model.questions.values()] == ["choice", "noul", "score"]


@pytest.mark.parametrize("method", ["lora", "qlora", "full"])
def test_each_method_trains_each_family_and_reloads(family, method, base, small, tmp_path):
    settings = toy.QUICK | {
        "method": method,
        "max_steps": 3,
        "learning_rate": 1e-2,
        "eval_steps": 1,
    }
    model = rlcd.train(small, base=base(family), out=tmp_path / "m", device="cpu", **settings)
    question = {"new": rlcd.Noul("Is it new?")}
    untrained = rlcd.load(base(family), precision="fp32").decide(STATE, question)
    assert abs(model.decide(STATE, question)["new"]["noul"] - untrained["new"]["noul"]) > 1e-4
    if method == "lora" and family == "qwen3_5_text":
        adapter = load_file(tmp_path / "m/adapter/adapter_model.safetensors")
        for name in ("in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"):
            assert any(f"{name}.lora_B" in key and value.any() for key, value in adapter.items())


def test_evaluating_between_qlora_steps_changes_nothing(base, small, tmp_path):
    def adapter(name, **more):
        settings = toy.QUICK | {"method": "qlora", "precision": "bf16", "max_steps": 4} | more
        rlcd.train(small, base=base(), out=tmp_path / name, device="cpu", **settings)
        return load_file(tmp_path / name / "adapter/adapter_model.safetensors")

    torch.testing.assert_close(adapter("with", eval_steps=1), adapter("without"), atol=0, rtol=0)


def test_every_shipped_recipe_names_its_base_and_takes_two_steps_on_its_family(
    base, small, tmp_path
):
    recipes = shipped_recipes()
    assert set(recipes) == {"quickstart", "rlcd", "general", "general-cpu", "published", *SHAPES}
    for name in recipes:
        if name in SHAPES:
            assert make_recipe(name, {}).base.lower() == f"qwen/{name}"
        family = SHAPES[name]["model_type"] if name in SHAPES else "llama"
        data = {} if make_recipe(name, {}).data else {"data": small}
        if name.startswith("general"):
            data = {"data": toy.copies(tmp_path / "copies"), "mixture_rows": 200}
        out = tmp_path / name
        rlcd.train(name, base=base(family), out=out, max_steps=2, baseline_rows=0, folds=0, **data)
        assert open_model(out).figures()["history"][-1]["step"] == 2


def test_continuing_keeps_weights_questions_and_trained_rows(trained, tmp_path):
    rows = [
        {"state": row["state"], "labels": {"odd": row["state"][0] in "13579"}}
        for row in toy.records(600)
    ]
    questions = {"odd": rlcd.Noul("Is the first digit odd?")}
    model = rlcd.train(rows, questions=questions, base=trained, out=tmp_path / "m", **toy.QUICK)
    answers = model.decide(STATE)
    assert set(answers) == {"odd", *toy.QUESTIONS}
    assert answers["colour"]["probabilities"]["red"] > 0.9
    assert not answers["colour"]["x_calibrated"]  # The weights moved, and no row measured it since.
    before = toy.seen(rlcd.load(trained), rows)
    assert toy.seen(model, toy.records(1200)) > toy.seen(rlcd.load(trained), toy.records(1200))
    assert model.folder.figures()["rows"] <= len(rows) - before


def test_continuing_with_another_rank_is_refused(trained, small, tmp_path):
    with pytest.raises(rlcd.InputError, match="lora_rank=16"):
        rlcd.train(small, base=trained, out=tmp_path / "m", lora_rank=4)


def test_an_over_long_row_is_named_before_weights_load(tmp_path):
    base = tiny.save("llama", tmp_path / "base", max_position_embeddings=200)
    (base / "model.safetensors").write_bytes(b"")
    rows = list(toy.records(30))
    rows[6]["state"] = "1" * 300
    with pytest.raises(rlcd.TooLongError, match=r"rows\.jsonl, line 7: .*limit of 200"):
        rlcd.train(toy.write(tmp_path, rows), base=base, out=tmp_path / "m")


def test_a_model_is_never_overwritten_unasked(trained, base, small, tmp_path):
    out = shutil.copytree(trained, tmp_path / "m")
    with pytest.raises(rlcd.InputError, match="already holds a model"):
        rlcd.train(small, base=base(), out=out)
    with pytest.raises(rlcd.InputError, match="not a model folder"):
        rlcd.train(small, base=base(), out=small.parent, overwrite=True)
    model = rlcd.train(small, base=base(), out=out, overwrite=True, **toy.QUICK)
    assert toy.seen(model, toy.records(1200)) < 70


def test_running_out_of_memory_names_a_setting(base, small, tmp_path, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(trainer, "_loss", exhaust)
    with pytest.raises(rlcd.RlcdError, match="gradient_checkpointing=true"):
        rlcd.train(small, base=base(), out=tmp_path / "m", **toy.QUICK)


def test_tensorboard_logs_only_when_asked(base, small, tmp_path):
    pytest.importorskip("tensorboard", reason="it is in the dev extra")
    rlcd.train(small, base=base(), out=tmp_path / "quiet", **toy.QUICK)
    assert not list(tmp_path.rglob("events.*"))
    rlcd.train(small, base=base(), out=tmp_path / "m", report_to="tensorboard", **toy.QUICK)
    assert list((tmp_path / "m.logs").rglob("events.*"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "method", "precision"),
    [
        ("qwen3", "lora", "bf16"),
        ("qwen3", "lora", "fp16"),
        ("qwen3", "qlora", "bf16"),
        ("qwen3", "full", "bf16"),
        ("qwen3_moe", "lora", "bf16"),
        ("qwen3_5_text", "lora", "bf16"),
    ],
)
def test_gpu_training_learns(family, method, precision, base, toy_data, tmp_path):
    settings = {"epochs": 2, "learning_rate": 3e-3, "head_learning_rate": 1e-2, "method": method}
    model = rlcd.train(
        toy_data, base=base(family), out=tmp_path / "m", precision=precision, **settings
    )
    assert model.folder.figures()["overall"]["accuracy"]["value"] > 0.9
    on_cpu = rlcd.load(tmp_path / "m", device="cpu", precision="fp32").decide(STATE)
    np.testing.assert_allclose(toy.numbers(model.decide(STATE)), toy.numbers(on_cpu), atol=0.03)


def test_a_cpu_freezes_the_lower_layers_only_for_heads_at_the_default_rate(base, tmp_path):
    def settings(start, **more):
        more |= {"base": start, "questions": toy.QUESTIONS, "device": "cpu", "out": tmp_path / "x"}
        chosen = make_plan(make_recipe(None, more), list(toy.records(30))).settings
        return chosen.frozen_share, chosen.learning_rate

    start = base("qwen3_5_text")
    assert settings(start) == (0.5, 1.5e-3)
    assert settings(start, readout="open") == settings(start, learning_rate=5e-4) == (0, 5e-4)
    quick = toy.QUICK | {"questions": toy.QUESTIONS, "max_steps": 1, "frozen_share": 0.4}
    model = rlcd.train(list(toy.records(30)), base=start, out=tmp_path / "m", **quick).folder.path
    assert settings(model) == (0.5, 1.5e-3)
    assert settings(model, frozen_share=0.4)[0] == 0.4
    with pytest.raises(rlcd.InputError, match=r"frozen_share=0\.5, and continuing keeps"):
        settings(model, frozen_share=0)
