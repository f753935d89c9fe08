"""One contract for every encoder: a pack equals one plain pass per text, and all else is shared."""

import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn.functional import normalize

import rlcd
from rlcd.backbones.encoder import network
from rlcd.backbones.registry import open_model
from rlcd.cli.main import main
from rlcd.evaluation.predicting import embed
from tests import encoders, toy
from tests.server.support import serving

FAST = {"precision": "fp32", "device": "cpu", "learning_rate": 2e-3, "baseline_rows": 5}
NEW = {"kind": rlcd.Choice("Which?", {"red": None, "small_blue": "fair", "green": None})}
STATES = ["17 huge red!", "", "8 small blue. " * 40, {"a": 1}]


@pytest.fixture(params=encoders.FAMILIES)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def tuned(encoder, toy_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned") / "m"
    rlcd.train(toy_data, base=encoder(), out=out, epochs=2, holdout=0.4, **FAST)
    return out


def sequences(*lengths):
    random = np.random.default_rng(0)
    return [random.integers(5, 200, length).tolist() for length in lengths]


def export(model, out, target, *flags):
    return main(["export", str(model), "--target", target, "--out", out, *map(str, flags)])


def answers(path, questions=toy.QUESTIONS | NEW):
    model = rlcd.load(path, device="cpu", precision="fp32")
    return np.array([toy.numbers(each) for each in model.decide_many(STATES, questions)])


@pytest.mark.parametrize("first", [False, True])
def test_packed_embeddings_and_gradients_equal_plain_passes(kind, first):
    plain, texts = encoders.model(kind), sequences(40, 2, 9, 9, 3, 64, 21, 60)
    network.pack_layers(packed := copy.deepcopy(plain))
    found = []
    for model, pooled in (
        (plain, network.plain_pooled(plain, texts, first)),
        (packed, network.packed_pooled(packed, network.Packed(texts, plain.device), first)),
    ):
        pooled[:, :7].log_softmax(-1)[:, 0].mean().backward()
        found.append((pooled, {name: each.grad for name, each in model.named_parameters()}))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_no_product_meets_padding_and_no_text_meets_anothers_nan(kind):
    model, texts, rows = encoders.model(kind), [*sequences(5, 9, 30), [250] * 7], []
    network.pack_layers(model)
    model.get_input_embeddings().weight.data[250] = torch.nan
    for each in network.layers_of(model).modules():
        if isinstance(each, torch.nn.Linear):
            each.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    pooled = network.packed_pooled(model, network.Packed(texts, model.device), False)
    assert pooled.isfinite().all(1).tolist() == [True, True, True, False]
    assert set(rows) == {51}


@pytest.mark.parametrize("pooling", [None, "cls_token"])
def test_a_long_state_is_read_whole_in_pieces_with_the_bases_pooling_and_prefix(
    kind, pooling, tmp_path
):
    model = rlcd.load(encoders.save(kind, tmp_path / "e5-tiny", pooling), precision="fp32")
    words = np.random.default_rng(0).choice(["red", "green", "blue"], 150).reshape(3, 50)
    pieces = [encoders.tokenizer().encode("query: " + " ".join(each)) for each in words]
    with torch.no_grad():
        expected = network.plain_pooled(encoders.model(kind), pieces, bool(pooling)).sum(0)
    [got] = embed(model, [model.renderer.trunk(" ".join(words.ravel()))], None)
    np.testing.assert_allclose(got, normalize(expected, dim=0), atol=1e-5)


def test_an_embedder_with_steps_that_would_be_left_out_is_refused(tmp_path):
    with pytest.raises(rlcd.ModelError, match="the pooling"):
        open_model(encoders.save("bert", tmp_path / "max", "max_tokens"))
    steps = [{"type": "sentence_transformers.models.Dense"}]
    (encoders.save("bert", tmp_path / "dense") / "modules.json").write_text(json.dumps(steps))
    with pytest.raises(rlcd.ModelError, match="Dense"):
        open_model(tmp_path / "dense")


def test_an_encoder_learns_all_three_types_earns_thresholds_and_serves(tuned):
    model = rlcd.load(tuned, precision="fp32")
    said = model.decide(STATES[0])
    assert (
        said["colour"]["choice"] == "red"
        and said["loud"]["noul"] > 0.9
        and said["size"]["score"] > 1.8
    )
    usual = list(model.decide_many(row["state"] for row in toy.records(30, seed=9)))
    assert np.mean([each["x_act"] for row in usual for each in row.values()]) > 0.8
    assert not any(each["x_calibrated"] for each in model.decide("Bake a cake").values())
    with serving(model) as server:
        served = server.post(state=STATES[0], questions=toy.QUESTIONS).json()["answers"]
    assert toy.numbers(served) == pytest.approx(toy.numbers(said), abs=1e-6)


def test_every_family_trains_and_reloads(kind, encoder):
    rows, settings = list(toy.records(60)), {"questions": toy.QUESTIONS, "folds": 0, "max_steps": 3}
    model = rlcd.train(
        rows, base=encoder(kind), out="m", gradient_checkpointing=True, **settings | FAST
    )
    assert toy.numbers(rlcd.load("m", precision="fp32").decide("x")) == pytest.approx(
        toy.numbers(model.decide("x"))
    )
    assert model.folder.figures()["history"][-1]["step"] == 3


def test_a_new_choice_goes_by_likeness_and_other_new_questions_are_even(tuned):
    model = rlcd.load(tuned, precision="fp32")
    model.heads.weight[3] = 7.0  # A random encoder has no skill to measure.
    texts = [model.renderer.trunk(each) for each in (STATES[0], "red", "small blue: fair", "green")]
    state, *options = embed(model, texts, None)
    asked = NEW | {"noul": rlcd.Noul("New?"), "score": rlcd.Score("How?", ["a", "b", "c", "d"])}
    for _ in range(2):  # The second time, the options come from the cache.
        said = model.decide(STATES[0], asked)
        expected = torch.tensor(7 * np.array(options) @ state).softmax(0)
        assert list(said["kind"]["probabilities"].values()) == pytest.approx(
            expected.tolist(), abs=1e-5
        )
    assert said["noul"]["noul"] == 0.5 and set(said["score"]["probabilities"].values()) == {0.25}
    assert not any(each["x_calibrated"] for each in said.values())


def test_an_encoder_with_no_sense_of_likeness_says_so(encoder):
    said = rlcd.load(encoder()).decide("The parcel is late", NEW)["kind"]
    assert list(said["probabilities"].values()) == pytest.approx([1 / 3] * 3)


def test_with_few_rows_the_probe_is_a_candidate_and_uses_the_options_words(encoder, capsys):
    settings = FAST | {"questions": toy.QUESTIONS, "base": encoder(), "epochs": 1}
    spoilt = rlcd.train(list(toy.records(60)), out="a", **settings | {"learning_rate": 0.3})
    assert "Fitted a probe on the frozen encoder, since" in capsys.readouterr().out
    assert (
        spoilt.decide(STATES[0])["colour"]["choice"] == "red"
        and toy.seen(spoilt, toy.records(60)) == 60
    )
    assert not any(each["x_calibrated"] for each in spoilt.decide(STATES[0]).values())
    no_blue = [row for row in toy.records(30) if row["labels"]["colour"] != "blue"]
    probe = rlcd.train(no_blue, out="b", fine_tune=False, **settings)
    assert probe.decide("blue")["colour"]["choice"] == "blue"


def test_a_verifier_teaches_an_encoder_and_a_later_run_keeps_what_it_learned(encoder):
    rows = [{"state": row["state"]} for row in toy.records(300)]
    asked, right = {"colour": toy.QUESTIONS["colour"]}, lambda state, _, answer: answer in state
    rlcd.train(rows, questions=asked, verify=right, base=encoder(), out="a", epochs=2, **FAST)
    loud = [row | {"labels": {"loud": row["labels"]["loud"]}} for row in toy.records(99, seed=2)]
    model = rlcd.train(loud, questions=toy.QUESTIONS, base="a", out="b", folds=0, epochs=2, **FAST)
    said = model.decide(STATES[0])
    assert said["colour"]["probabilities"]["red"] > 0.8 and said["loud"]["noul"] > 0.5


def test_settings_and_exports_for_causal_bases_are_refused(
    encoder, tuned, trained, toy_data, capsys
):
    with pytest.raises(rlcd.InputError, match="takes only method=full"):
        rlcd.train(toy_data, base=encoder(), out="m", method="lora")
    assert export(tuned, "e", "mlx") == export(tuned, "e", "cpu", "--bits", 8) == 2
    assert export(trained, "e", "onnx") == 2 and "only encoders" in capsys.readouterr().err


def test_a_plain_export_keeps_probabilities(tuned):
    assert export(tuned, "e", "cpu") == 0
    np.testing.assert_allclose(answers("e"), answers(tuned), atol=1e-5)


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_each_kind_of_layer_exports_to_onnx(family, encoder):
    pytest.importorskip("onnxruntime", reason="it is in the onnx extra")
    assert export(encoder(family), "e", "onnx") == 0
    got, wanted = (rlcd.load(each, precision="fp32") for each in ("e", encoder(family)))
    texts = [got.renderer.trunk(state) for state in STATES]
    np.testing.assert_allclose(embed(got, texts, None), embed(wanted, texts, None), atol=1e-4)


def test_an_onnx_export_keeps_probabilities_holds_no_paths_and_needs_no_torch(tuned, root):
    pytest.importorskip("onnxruntime", reason="it is in the onnx extra")
    assert export(tuned, "e", "onnx") == 0
    np.testing.assert_allclose(answers("e"), answers(tuned), atol=1e-4)
    private = (str(root).encode(), str(tuned.parent).encode(), b"site-packages")
    assert not [
        p for p in Path("e").rglob("*.*") if any(each in p.read_bytes() for each in private)
    ]
    code = (
        "import sys; sys.modules['torch'] = None; import rlcd; rlcd.load(sys.argv[1]).decide('x')"
    )
    subprocess.run([sys.executable, "-c", code, Path("e").resolve()], cwd=root, check=True)


def test_an_exports_tokenizer_file_neither_pads_nor_cuts(encoder):
    file = str(shutil.copytree(encoder(), "padded") + "/tokenizer.json")
    stored = Tokenizer.from_file(file)
    expected = stored.encode("a red box").ids
    stored.enable_padding(length=32)
    stored.enable_truncation(4)
    stored.save(file)
    assert export("padded", "e", "cpu") == 0
    assert Tokenizer.from_file("e/tokenizer.json").encode("a red box").ids == expected


def test_an_int8_export_is_calibrated_again_and_no_state_affects_another(tuned):
    pytest.importorskip("onnxruntime", reason="it is in the onnx extra")
    assert export(tuned, "e", "onnx", "--bits", 8) == 0
    model, states = rlcd.load("e"), [row["state"] for row in toy.records(20, seed=9)]
    assert model.manifest.questions != open_model(tuned).manifest.questions
    assert list(model.decide_many(states)) == [model.decide(state) for state in states]
    assert model.decide(STATES[0])["colour"]["choice"] == "red"


def test_the_other_commands_take_an_encoder(tuned, encoder, tmp_path):
    data = str(toy.write(tmp_path, toy.records(50, seed=6)))
    for words in (
        ["bench", str(tuned), "--request", "tiny", "--repeats", "1", "--data", data],
        ["audit", str(tuned), data, "--rows", "5"],
        ["calibrate", str(encoder()), data, "--out", "c"],
        [
            "compare",
            "c",
            str(tuned),
            str(toy.write(tmp_path / "new", toy.records(30, 12))),
            "--skip-trained",
        ],
        ["train", data, "--base", str(tuned), "--dry-run"],
    ):
        assert main(words) == 0, words


def test_a_choice_may_first_appear_with_some_of_its_options(encoder):
    subset = {"colour": rlcd.Choice("Which colour?", {"red": None, "green": "Like grass"})}
    rows = [
        {"state": f"{n} red", "questions": subset, "labels": {"colour": "red"}} for n in range(2)
    ]
    settings = FAST | {"questions": toy.QUESTIONS, "base": encoder(), "fine_tune": False}
    model = rlcd.train([*rows, *toy.records(60)], out="m", **settings)
    assert model.decide(STATES[0])["colour"]["choice"] == "red"


def test_the_final_weights_are_averaged_with_the_starting_ones(encoder):
    def weights(out, **more):
        settings = FAST | {"questions": toy.QUESTIONS, "holdout": 0, "max_steps": 3} | more
        model = rlcd.train(list(toy.records(60)), base=encoder(), out=out, **settings)
        return load_file(f"{out}/model.safetensors") | {"heads": torch.tensor(model.heads.bias)}

    start = weights("a", learning_rate=1e-12, head_learning_rate=1e-12)
    end, mixed = weights("b"), weights("c", start_weight=0.25)
    torch.testing.assert_close(mixed, {name: end[name].lerp(start[name], 0.25) for name in end})
