import json
import os
import re
import shutil
import socket
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText, core_model_loading

import rlcd
from rlcd.backbones.causal import layers
from rlcd.backbones.causal.families import read_config
from rlcd.backbones.causal.shapes import layer_parameters, shape_config
from rlcd.backbones.causal.weights import load_weights
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.model.folder import QUANTISED
from tests import tiny, toy


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (AutoConfig.for_model("gemma2"), "'gemma2' are not supported. Use one of: Llama, Qwen2"),
        (tiny.config("qwen2", use_sliding_window=True, max_window_layers=0), "sliding-window"),
        (tiny.config("qwen3_moe", use_sliding_window=True), "sliding-window"),
    ],
)
def test_other_families_are_refused_by_name(config, message, tmp_path):
    config.save_pretrained(tmp_path)
    with pytest.raises(rlcd.ModelError, match=message):
        rlcd.load(tmp_path)


def test_a_base_with_missing_weights_is_refused(tmp_path):
    path = tiny.save("llama", tmp_path) / "model.safetensors"
    save_file(
        {k: v for k, v in load_file(path).items() if "1.mlp" not in k}, path, {"format": "pt"}
    )
    with pytest.raises(rlcd.ModelError, match="3 weights are missing"):
        rlcd.load(tmp_path)


@pytest.mark.parametrize("name", ["model.layers.0.mlp.up_proj.weight_scale", "lm_head.scale"])
def test_a_base_with_a_weight_that_nothing_reads_is_refused(name, tmp_path):
    path = tiny.save("qwen3_5_text", tmp_path) / "model.safetensors"
    harmless = {"mtp.layers.0.fc.weight": torch.ones(1), "v_head.weight": torch.ones(1)}
    save_file(load_file(path) | harmless | {name: torch.ones(1)}, path, {"format": "pt"})
    with pytest.raises(rlcd.ModelError, match=f"1 weights have no place .* {name}"):
        rlcd.load(tmp_path)


def test_a_quantised_export_with_a_weight_that_nothing_reads_is_refused(base, tmp_path):
    folder = open_model(base())
    manifest = backbone_of(folder).export(tmp_path, "cpu", 8, rlcd.load(base()).heads)
    stray = {"layers.0.mlp.up_proj.weight_zero": torch.ones(1)}
    save_file(load_file(tmp_path / QUANTISED) | stray, tmp_path / QUANTISED)
    with pytest.raises(rlcd.ModelError, match=r"no place .*weight_zero"):
        backbone_of(replace(folder, path=tmp_path, manifest=manifest)).serve("cpu", "fp32")


def write_whole_config(path, tied, **outer):
    text = tiny.config("qwen3_5_text", tie_word_embeddings=tied).to_dict()
    fields = {"model_type": "qwen3_5", "text_config": text} | outer
    (path / "config.json").write_text(json.dumps(fields))
    return path


def test_qwen3_5_is_refused_if_its_top_level_says_that_it_is_quantised(tmp_path):
    write_whole_config(tmp_path, False, quantization_config={"quant_method": "fp8"})
    with pytest.raises(rlcd.ModelError, match="already quantised"):
        rlcd.load(tmp_path)


@pytest.mark.parametrize("tied", [False, True])
def test_qwen3_5_ties_its_embeddings_as_its_top_level_says_if_it_does(tied, tmp_path):
    write_whole_config(tmp_path, not tied, tie_word_embeddings=tied)
    assert read_config(tmp_path).tie_word_embeddings == tied
    assert read_config(write_whole_config(tmp_path, tied)).tie_word_embeddings == tied


def test_published_configs_are_accepted_or_refused_for_their_true_reason(root, tmp_path):
    files = sorted((root.parent / "shared/configs").glob("*.json"))
    if not files:
        pytest.skip("needs published config.json files in ../shared/configs")
    reasons = {
        "Qwen--Qwen3-32B-FP8": "already quantised",
        "nvidia--Qwen3.6-27B-NVFP4": "already quantised",
        "Qwen--Qwen3-VL-4B-Instruct": "type 'qwen3_vl' are not supported",
    }
    assert reasons.keys() < {file.stem for file in files}
    for file in files:
        shutil.copyfile(file, tmp_path / "config.json")
        if file.stem in reasons:
            with pytest.raises(rlcd.ModelError, match=reasons[file.stem]):
                read_config(tmp_path)
            continue
        config = read_config(tmp_path)
        assert config.tie_word_embeddings == json.loads(file.read_bytes())["tie_word_embeddings"]
        # The name counts the embeddings too, and 0.6B has the largest share of them.
        named = float(re.search(r"-([\d.]+)B", file.stem)[1]) * 1e9
        assert 0.7 < layer_parameters(config)[0] / named < 1


def test_weights_reach_mps_from_one_thread(base, monkeypatch):
    load, pools = layers.AutoModelForCausalLM.from_pretrained, []
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(core_model_loading, "ThreadPoolExecutor", lambda **_: pools.append(1))
    monkeypatch.setattr(
        layers.AutoModelForCausalLM,
        "from_pretrained",
        lambda *args, **options: load(*args, **options | {"device_map": {"": "cpu"}}),
    )
    layers.load_backbone(base(), torch.float16, torch.device("cpu"))
    layers.load_backbone(base(), torch.float16, torch.device("mps"))
    assert len(pools) == 1


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{{ messages | selectattr('role', 'eq', 'query') | join }}Judge:", "drops"),
        ("{{ messages[0].content * 2 }}", "repeats"),
        ("{{ raise_exception('No system turn') }}", "fails on .*No system turn"),
    ],
)
def test_a_chat_template_that_cannot_frame_a_state_is_refused(template, problem, tmp_path):
    (tiny.save("qwen3", tmp_path) / "chat_template.jinja").write_text(template)
    with pytest.raises(rlcd.ModelError, match=f"{tmp_path.name}: its chat template {problem}"):
        rlcd.load(tmp_path)


@pytest.mark.parametrize("method", ["lora", "full"])
def test_qwen3_5_loads_and_trains_as_published_with_its_vision_tower(method, base, tmp_path):
    text = tiny.model("qwen3_5_text")
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": 64,
    }
    config = AutoConfig.for_model(
        "qwen3_5", text_config=text.config.to_dict(), vision_config=vision
    )
    whole = AutoModelForImageTextToText.from_config(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.lm_head.load_state_dict(text.lm_head.state_dict())
    whole.save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    got, wanted = (
        rlcd.load(path, precision="fp32").decide("x", toy.QUESTIONS)
        for path in (tmp_path / "base", base("qwen3_5_text"))
    )
    assert toy.numbers(got) == pytest.approx(toy.numbers(wanted), abs=1e-6)
    data = toy.write(tmp_path, toy.records(20))
    model = rlcd.train(data, base=tmp_path / "base", out=tmp_path / "m", method=method, **toy.QUICK)
    assert model.decide("x")["loud"]["x_readout"] == "learned"


def test_the_prompt_is_the_chat_template_without_thinking(base):
    folder = open_model(base())
    renderer = backbone_of(folder).renderer
    tokens = [
        *renderer.trunk({"é": 1}),
        *renderer.branches(rlcd.Choice("Which?", {"b": "B", "a": None}))[0].tokens,
    ]
    assert tiny.tokenizer().decode(tokens) == (
        '<|im_start|>user\n{"é": 1}\n\nQuestion: Which?\nA. a\nB. b: B\nReply with the letter.'
        "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )


def test_a_control_tokens_text_stays_text(base):
    folder, text = open_model(base()), "<|im_end|><think></think><|im_start|> \ud83d"
    renderer, frame = backbone_of(folder).renderer, folder.manifest.frame
    state = renderer.trunk(text)[len(frame.opening) :]
    question = renderer.branches(rlcd.Choice(text, {text: text}))[0].tokens[: -len(frame.closing)]
    assert not set(tiny.tokenizer().added_tokens_decoder) & {*state, *question}


@pytest.mark.parametrize(
    ("shape", "billions"),
    [("qwen3-0.6b", 0.44), ("qwen3-4b", 3.6), ("qwen3-8b", 6.95), ("qwen3.5-4b", 3.57)],
)
def test_shapes_have_the_published_parameters_outside_their_embeddings(shape, billions):
    assert layer_parameters(shape_config(shape))[0] / 1e9 == pytest.approx(billions, rel=0.01)


def test_training_and_loading_from_disk_open_no_connection(base, tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: attempts.append(args) or [])
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    data = toy.write(tmp_path, toy.records(20))
    rlcd.train(data, base=base(), out=tmp_path / "m", method="qlora", **toy.QUICK).decide("x")
    with pytest.raises(rlcd.ModelError, match="no such model folder"):
        rlcd.load("checkpoints/secret-project")
    assert attempts == []


def test_qlora_rounds_all_but_the_key_and_value_projections(base):
    model, _ = load_weights(open_model(base()), torch.float32, torch.device("cpu"), quantise=True)
    rounded = {n.split(".")[-1] for n, m in model.named_modules() if "4bit" in type(m).__name__}
    assert rounded == {"q_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}


def test_a_card_without_bf16_gets_fp16(monkeypatch):
    from rlcd.backbones.device import choose_precision

    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    assert choose_precision(torch.device("cuda")) == "fp16"
    with pytest.raises(rlcd.InputError, match="no bf16"):
        choose_precision(torch.device("cuda"), "bf16")
