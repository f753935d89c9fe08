"""A model that started as a published one, exported in that format again and as GGUF."""

import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file
from transformers import AutoConfig, AutoModel

import rlcd
from rlcd.bench.random_checkpoint import write_random_checkpoint
from rlcd.errors import ModelError
from tests import tiny, toy
from tests.export import cases

pytest.importorskip("transformers.decision", reason="this transformers is too old")
STATE = cases.STATES[2]


def test_a_tuned_model_keeps_its_originals_layout_and_gets_one_temperature(tmp_path):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    parts = {"text_config": tiny.config("qwen3_5_text").to_dict(), "vision_config": vision}
    whole = AutoModel.from_config(AutoConfig.for_model("qwen3_5", **parts))
    start = write_random_checkpoint(tmp_path / "d3", whole, tiny.tokenizer(), prompt="d3")
    settings = toy.QUICK | {"max_steps": 1, "learning_rate": 1e-2, "holdout": 0, "device": "cpu"}
    data, out = toy.write(tmp_path, toy.records(4)), tmp_path / "e"
    tuned = rlcd.train(data, base=start, out=tmp_path / "m", **settings)
    rows = list(toy.records(24, seed=1))
    rlcd.export(tuned, target="transformers", out=out, data=rows, accept_drift=True)

    stated = cases.read_json(out / "decision_config.json")
    assert (stated["prompt"], stated["attention_mode"]) == ("d3", "causal")
    assert stated["temperature"] != 1
    assert cases.read_json(out / "config.json")["architectures"] == ["Qwen3_5Model"]
    before, after = (load_file(each / "model.safetensors") for each in (start, out))
    listed = cases.read_json(out / "model.safetensors.index.json")["weight_map"]
    assert before.keys() == after.keys() == listed.keys()
    changed = {name for name in before if (before[name] != after[name]).any()}
    assert changed and all(name.startswith("language_model.layers.") for name in changed)
    assert cases.holds_no_rows_or_paths(out, tmp_path)

    one = dict.fromkeys(["noul", "choice", "score"], stated["temperature"])
    expected = cases.open_probabilities(tuned, STATE, toy.QUESTIONS, one)
    decide = transformers.pipeline("decision", model=str(out), device="cpu")
    request = {"state": STATE, "questions": toy.QUESTIONS}
    for answers in (decide(request), cases.load(out).decide(**request)):
        np.testing.assert_allclose(cases.probabilities(answers, toy.QUESTIONS), expected, atol=1e-4)


def test_prefix_bidir_is_kept_with_a_caution_and_has_no_gguf(tmp_path):
    start = tiny.published("qwen2", tmp_path / "d3", attention_mode="prefix_bidir")
    assert "runs it as causal" in rlcd.export(start, target="transformers", out=tmp_path / "e")
    before, after = (
        cases.read_json(each / "decision_config.json") for each in (start, tmp_path / "e")
    )
    assert after["temperature"] == pytest.approx(before.pop("temperature"))
    assert {name: after[name] for name in before} == before
    answers = [cases.load(each).decide(STATE, toy.QUESTIONS) for each in (start, tmp_path / "e")]
    np.testing.assert_allclose(*map(toy.numbers, answers), atol=1e-4)
    pytest.importorskip("gguf", reason="it is in the gguf extra")
    with pytest.raises(ModelError, match="prefix_bidir"):
        rlcd.export(start, target="gguf", out=tmp_path / "g")
