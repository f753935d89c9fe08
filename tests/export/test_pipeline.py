"""`--target transformers` with rlcd's own prompt, through transformers' own pipeline."""

import numpy as np
import pytest
import transformers
from transformers import AutoTokenizer

import rlcd
from tests import tiny, toy
from tests.export import cases

decision = pytest.importorskip("transformers.decision", reason="this transformers is too old")


def export(model, out, **settings):
    rlcd.export(model, target="transformers", out=out, **settings)
    return transformers.pipeline("decision", model=str(out), device="cpu")


@pytest.mark.parametrize("chat", [True, False], ids=["a chat model", "a base model"])
def test_the_template_gives_the_renderers_tokens(chat, tmp_path):
    source = tiny.save("llama", tmp_path / "base")
    cases.save_tokenizer(source, cases.MERGES, chat)
    rlcd.export(source, target="transformers", out=tmp_path / "e")
    model, tokenizer = cases.load(source), AutoTokenizer.from_pretrained(tmp_path / "e")
    settings = decision.DecisionConfig.from_pretrained(tmp_path / "e")
    questions = cases.QUESTIONS | {
        "hostile": {"type": "choice", "instructions": cases.HOSTILE, "criteria": cases.HOSTILE},
        "bare": {"type": "score", "criteria": ["", "1"]},
    }
    for state in [*cases.STATES, cases.HOSTILE, *cases.HOSTILE.values()]:
        prompts = settings.prepare_inputs({"state": state, "questions": questions}, tokenizer)
        for (inputs, _), question in zip(prompts, questions.values(), strict=True):
            assert inputs["input_ids"][0].tolist() == cases.rendered(model, state, question)

    # The pipeline removes its marks from a request once, which can leave another.
    request = {"state": "a<|ma<|mark|>rk|>b", "questions": {"q": cases.QUESTIONS["plain"]}}
    [(inputs, _)] = settings.prepare_inputs(request, tokenizer)
    assert inputs["marks"].tolist() == [inputs["input_ids"].shape[1]]


def test_the_pipeline_gives_the_open_readout_of_every_family(family, base, tmp_path):
    decide, state = export(base(family), tmp_path / "e"), cases.STATES[2]
    answers = decide({"state": state, "questions": cases.QUESTIONS})
    ones = dict.fromkeys(["noul", "choice", "score"], 1)
    expected = cases.open_probabilities(cases.load(base(family)), state, cases.QUESTIONS, ones)
    np.testing.assert_allclose(cases.probabilities(answers, cases.QUESTIONS), expected, atol=1e-4)


def test_the_pipeline_delivers_what_was_measured(opened, tmp_path):
    rows, out = list(toy.records(24, seed=1)), tmp_path / "e"
    decide = export(opened, out, data=rows, accept_drift=True)
    questions = cases.read_json(out / "questions.json")
    temperatures = cases.read_json(out / "decision.json")["temperature"]
    assert len({1, *temperatures.values()}) == 4
    source, right = cases.load(opened), []
    for row in rows:
        answers = decide({"state": row["state"], "questions": questions})
        given = cases.probabilities(answers, toy.QUESTIONS)
        expected = cases.open_probabilities(source, row["state"], toy.QUESTIONS, temperatures)
        np.testing.assert_allclose(given, expected, atol=1e-4)
        if not toy.seen(source, [row]):
            right.append(answers["colour"]["choice"] == row["labels"]["colour"])
    figures = cases.read_json(out / "figures.json")["questions"]["colour"]
    assert figures["rows"] == len(right)
    assert figures["accuracy"]["value"] == pytest.approx(np.mean(right))
    assert cases.holds_no_rows_or_paths(out, tmp_path)


def test_the_file_that_transformers_serve_takes_holds_the_whole_prompt(base, tmp_path):
    rlcd.export(base(), target="transformers", out=tmp_path / "e")
    alone = decision.DecisionConfig.from_file(tmp_path / "e" / "decision.json")
    assert alone == decision.DecisionConfig.from_pretrained(tmp_path / "e")
    assert decision.parse_questions(cases.QUESTIONS, alone)
