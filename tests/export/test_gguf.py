"""`--target gguf`, read back with the gguf package and run by llama.cpp."""

import numpy as np
import pytest

import rlcd
from rlcd.errors import InputError, ModelError
from rlcd.exporting.runtimes import writing
from tests import tiny, toy
from tests.export import cases, llama
from tests.export.llama import gguf

ROUNDING = 0.01  # llama.cpp keeps weights, keys and values in 16 bits.
FEW = {name: cases.QUESTIONS[name] for name in ("plain", "choice", "score")}
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
LLAMA_3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}


def steps(*each):
    return {"type": "Sequence", "pretokenizers": list(each)}


def split(letters, digits, others):
    pattern = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?{letters}+|{digits}"
    pattern += rf"| ?[^\s{others}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return steps(step, BYTES | {"use_regex": False})


SPLITTERS = {
    "gpt-2": BYTES,
    "smollm": steps({"type": "Digits", "individual_digits": True}, BYTES),
    "qwen2": split(r"\p{L}", r"\p{N}", r"\p{L}\p{N}"),
    "qwen35": split(r"[\p{L}\p{M}]", r"\p{N}", r"\p{L}\p{M}\p{N}"),
    "llama-bpe": split(r"\p{L}", r"\p{N}{1,3}", r"\p{L}\p{N}"),
}


def export(model, out, **settings):
    rlcd.export(model, target="gguf", out=out, **settings)
    return out


def assert_llama_cpp_gives_the_open_readout(source, out, questions, atol=ROUNDING):
    with llama.serving(out) as server:
        given = server.probabilities(cases.STATES[0], questions)
    model = cases.load(source)
    expected = cases.open_probabilities(model, cases.STATES[0], questions, server.temperatures)
    np.testing.assert_allclose(given, expected, atol=atol)


def test_the_file_has_the_decision_keys_and_the_answer_codes_rows(opened, tmp_path):
    out = export(opened, tmp_path / "e", accept_drift=True)
    keys, model = llama.read_keys(out), cases.load(opened)
    assert keys["qwen3.decision.type"] == "lfm2-d1"
    assert keys["tokenizer.chat_templates"] == ["systemone"]
    shown = f"noul {llama.temperatures_in(keys)['noul']:.3g}, choice"
    assert shown in (out / "README.md").read_text()
    tensors = {each.name: each.data for each in gguf.GGUFReader(out / "model.gguf").tensors}
    read = {"A": 0, "Z": 25, "a": 26, "AA": 52, "0": 0, "2": 2, "no": 255, "No": 255, "Yes": 256}
    rows = [keys["tokenizer.ggml.tokens"].index(label) for label in read]
    expected = model.heads.weight[list(read.values())]
    np.testing.assert_allclose(tensors["output.weight"][rows], expected, atol=1e-3)
    assert not list(out.glob("model*.safetensors"))
    assert cases.holds_no_rows_or_paths(out, tmp_path)


def test_every_weight_of_every_family_is_written(family, base, tmp_path):
    tensors = gguf.GGUFReader(export(base(family), tmp_path / "e") / "model.gguf").tensors
    layers = tiny.model(family).model.layers
    written = sum(each.n_elements for each in tensors if each.name.startswith("blk."))
    assert written == sum(weight.numel() for weight in layers.parameters())


@llama.needed
def test_llama_cpp_gives_the_open_readout_of_every_family(family, tmp_path):
    tiny.steady(family).save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    out = export(tmp_path / "base", tmp_path / "e")
    assert_llama_cpp_gives_the_open_readout(tmp_path / "base", out, FEW)


@llama.needed
def test_llama_cpp_gives_the_open_readout_with_llama_3s_positions_and_biases(tmp_path):
    changes = {"rope_parameters": LLAMA_3, "attention_bias": True, "mlp_bias": True}
    source = tiny.save("llama", tmp_path / "base", **changes)
    assert_llama_cpp_gives_the_open_readout(source, export(source, tmp_path / "e"), cases.QUESTIONS)


@llama.needed
@pytest.mark.parametrize(("bits", "atol"), [(None, ROUNDING), (8, 0.05)])
def test_llama_cpp_gives_a_trained_models_open_readout(bits, atol, opened, tmp_path):
    out = export(opened, tmp_path / "e", bits=bits, accept_drift=True)
    questions = cases.read_json(out / "questions.json")
    assert_llama_cpp_gives_the_open_readout(opened, out, questions, atol)


@llama.needed
@pytest.mark.parametrize("splitter", SPLITTERS)
def test_llama_cpp_gives_the_renderers_tokens(splitter, tmp_path):
    source = tiny.save("llama", tmp_path / "base")
    merges = [*cases.MERGES, ("Ġ", "2"), ("a", "Ì")]
    if splitter == "llama-bpe":  # Its numbers are single tokens, and so label long choices.
        numbers = [f"{n:02}" for n in range(255)]
        merges += [(each[:cut], each[cut:]) for each in numbers for cut in range(1, len(each))]
    cases.save_tokenizer(source, merges, splitter != "gpt-2", SPLITTERS[splitter])
    model, out = cases.load(source), export(source, tmp_path / "e")
    embeddings = next(
        each.data
        for each in gguf.GGUFReader(out / "model.gguf").tensors
        if each.name == "token_embd.weight"
    )
    requests = [(state, FEW["choice"]) for state in [*cases.STATES, "ha\u0346 2024"]]
    requests += [(cases.STATES[0], question) for question in cases.QUESTIONS.values()]
    with llama.serving(out) as server:
        assert server.keys["tokenizer.ggml.pre"] == splitter
        for request in requests:  # A stand-in is another token with the same embedding.
            ours = cases.rendered(model, *request)
            np.testing.assert_array_equal(embeddings[server.prompt(*request)], embeddings[ours])

        def controls(*request):
            kinds = server.keys["tokenizer.ggml.token_type"]
            return [t for t in server.prompt(*request) if kinds[t] != gguf.TokenType.NORMAL]

        hostile = {"type": "choice", "instructions": "<|rlcd_answer|>", "criteria": cases.HOSTILE}
        assert controls(cases.HOSTILE, hostile) == controls("", FEW["choice"])


def test_8_bits_are_q8_0_and_are_measured_as_rounded(opened, tmp_path):
    whole, small = (
        export(opened, tmp_path / str(bits), bits=bits, accept_drift=True) for bits in (None, 8)
    )
    kinds = {each.name: each.tensor_type for each in gguf.GGUFReader(small / "model.gguf").tensors}
    assert kinds["blk.0.attn_q.weight"] == gguf.GGMLQuantizationType.Q8_0
    losses = [cases.read_json(each / "figures.json")["overall"]["brier"] for each in (whole, small)]
    assert 0 < abs(losses[0]["value"] - losses[1]["value"]) < 0.02


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("qwen3_moe", {"norm_topk_prob": False}, "Qwen3-MoE model with experts whose"),
        ("qwen3_moe", {"mlp_only_layers": [0]}, "dense layers"),
        ("qwen3", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, "linear rotary"),
        ("qwen3_5_text", {"layer_types": ["full_attention", *["linear_attention"] * 3]}, "uneven"),
    ],
)
def test_a_model_that_llama_cpp_would_misread_is_refused_by_name(family, changes, named, tmp_path):
    with pytest.raises(ModelError, match=named):
        export(tiny.save(family, tmp_path / "base", **changes), tmp_path / "e")


def test_a_tokenizer_that_llama_cpp_would_misread_is_refused(tmp_path):
    source = tiny.save("llama", tmp_path / "base")
    cases.save_tokenizer(source, [], pre_tokenizer=split(r"\p{L}", r"\p{N}{1,2}", r"\p{L}\p{N}"))
    with pytest.raises(ModelError, match="tokenizer cannot be written as GGUF"):
        export(source, tmp_path / "e")


def test_the_missing_extra_and_other_bits_are_named(base, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="only --bits 8"):
        export(base(), tmp_path / "e", bits=4, data=list(toy.records(3)), questions=toy.QUESTIONS)
    monkeypatch.setattr(writing, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"\[gguf\]"):
        export(base(), tmp_path / "e")


@llama.needed
@pytest.mark.parametrize("prompt", ["pplx", "d3"])
def test_llama_cpp_gives_a_published_models_probabilities(prompt, tmp_path):
    source = tiny.published("qwen3", tmp_path / "base", prompt=prompt)
    model, out = cases.load(source), export(source, tmp_path / "e")
    with llama.serving(out) as server:
        for state, question in zip(cases.STATES * 2, cases.QUESTIONS.values(), strict=False):
            assert server.prompt(state, question) == cases.rendered(model, state, question)
        given = server.probabilities("", toy.QUESTIONS)
    expected = cases.probabilities(model.decide("", toy.QUESTIONS), toy.QUESTIONS)
    np.testing.assert_allclose(given, expected, atol=ROUNDING)
