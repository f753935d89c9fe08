import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest

import rlcd
from rlcd import Choice, Noul
from rlcd.sampler.batcher import Batcher, OverloadedError
from tests import tiny, toy

STATE = "17 huge red!"
LONG = "The agent read a file and then ran the tests again. " * 8
OPEN = {"new": Noul("Is it new?"), "kind": Choice("What kind?", {"x": None, "y": "Why", "z": None})}


@pytest.fixture(scope="module")
def model(trained):
    return rlcd.load(trained, device="cpu", precision="fp32")


def same(one, other):
    np.testing.assert_allclose(toy.numbers(one), toy.numbers(other), atol=1e-5)


def cost(model, *request):
    before = model.scheduler.tokens_computed
    answers = model.decide(*request)
    return answers, model.scheduler.tokens_computed - before


def test_both_read_outs_mix_and_no_question_affects_another(model):
    questions = toy.QUESTIONS | OPEN
    together = model.decide(STATE, questions)
    assert [each["x_readout"] for each in together.values()] == ["learned"] * 3 + ["open"] * 2
    same(together, {n: model.decide(STATE, {"id": q})["id"] for n, q in questions.items()})


def test_reordering_options_changes_no_answer(model):
    for question in (OPEN["kind"], model.questions["colour"]):
        backwards = Choice(question.instructions, dict(reversed(question.criteria.items())))
        same(model.decide(STATE, {"q": question}), model.decide(STATE, {"q": backwards}))


def test_a_subset_is_renormalised_and_not_trusted(model):
    whole = model.decide(STATE)["colour"]["probabilities"]
    subset = model.decide(STATE, {"q": Choice("which COLOUR?", {"blue": None, "Red": None})})["q"]
    assert subset["probabilities"]["blue"] == pytest.approx(
        whole["blue"] / (whole["blue"] + whole["red"]), rel=1e-3
    )
    assert (subset["x_readout"], subset["x_calibrated"], subset["x_act"]) == (
        "learned",
        False,
        False,
    )


def test_a_state_longer_than_any_trained_on_is_not_trusted(model):
    assert not any(a["x_calibrated"] or a["x_act"] for a in model.decide(STATE + LONG).values())


def test_255_options_stay_distinct_and_sum_to_one(model):
    question = Choice("Which?", {f"option {n}": None for n in range(255)})
    probabilities = model.decide(STATE, {"q": question})["q"]["probabilities"]
    assert len(set(probabilities.values())) == 255
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-9)


def test_over_long_input_is_refused_before_any_model_work(model):
    before = model.scheduler.tokens_computed
    many = {str(n): Noul(f"{n} " + "1" * 900) for n in range(80)}
    for state, questions in (("1" * 30_000_000, OPEN), ("1" * 32_760, OPEN), (STATE, many)):
        with pytest.raises(rlcd.TooLongError):
            model.decide(state, questions)
    assert model.scheduler.tokens_computed == before


def test_a_cached_state_costs_only_its_branches_and_a_grown_one_its_new_tokens(family, base):
    cached, cold = (rlcd.load(base(family), precision="fp32", cache_bytes=n) for n in (2**24, 0))
    branches = sum(len(cached.renderer.branches(q)[0].tokens) for q in OPEN.values())
    cached.decide([LONG], {"other": Noul("Other?")})
    answers, tokens = cost(cached, [LONG], OPEN)
    same(answers, cold.decide([LONG], OPEN))
    shared = len(cached.renderer.words("\n\nQuestion: "))
    assert tokens == branches - (0 if family in tiny.HYBRIDS else shared)
    answers, tokens = cost(cached, [LONG, "Done."], OPEN)
    same(answers, cold.decide([LONG, "Done."], OPEN))
    assert (tokens < branches + 12) != (family in tiny.HYBRIDS)


def test_the_cache_keeps_within_its_bytes_and_drops_the_oldest(base):
    model = rlcd.load(base(), precision="fp32", cache_bytes=700_000)
    for n in range(6):
        model.decide(f"{n} {LONG}", OPEN)
        assert 0 < model.scheduler.cache.nbytes <= 700_000
    assert cost(model, f"5 {LONG}", OPEN)[1] < cost(model, f"0 {LONG}", OPEN)[1] - 100


def test_threads_and_batches_get_the_answers_that_they_would_alone(model):
    states = [row["state"] + LONG[:n] for n, row in enumerate(toy.records(40))]
    batched = list(model.decide_many(states, OPEN))
    with ThreadPoolExecutor(8) as pool:
        for alone, other in zip(
            pool.map(lambda s: model.decide(s, OPEN), states), batched, strict=True
        ):
            same(alone, other)


@pytest.fixture
def held(base, monkeypatch):
    """A batcher whose first pass waits for `go`, with the number of trees in each pass."""
    model, go, passes = rlcd.load(base(), precision="fp32"), threading.Event(), []
    backend = model.scheduler.backend
    run, backend.pack_tokens = backend.run, 256

    def waiting(work):
        assert go.wait(60)
        passes.append(len(work))
        if any(model.renderer.trunk("poison") == each.tree.trunk for each in work):
            raise RuntimeError("poisoned")
        return run(work)

    monkeypatch.setattr(backend, "run", waiting)
    batcher = Batcher(model, 5000)
    plan = model.plan({"new": OPEN["new"]})
    yield lambda state: batcher.submit(model.prepare(state, plan)), go, passes
    go.set()
    batcher.close()


def test_short_requests_share_passes_and_overtake_a_long_one(held):
    submit, go, passes = held
    order, futures = [], [submit(state) for state in ("1" * 3000, "a", "b", "c")]
    for number, future in enumerate(futures):
        future.add_done_callback(lambda _, number=number: order.append(number))
    go.set()
    assert all(future.result(60) for future in futures)
    assert sorted(order[:3]) == [1, 2, 3] and max(passes) > 2


def test_one_failure_spares_its_batch_and_cancelled_work_is_dropped(held):
    submit, go, passes = held
    first, bad, good, gone = (submit(state) for state in ("a", "poison", "b", "1" * 3000))
    with pytest.raises(OverloadedError):
        submit("2" * 3000)
    gone.cancel()
    go.set()
    assert first.result(60) and good.result(60)
    with pytest.raises(RuntimeError, match="poisoned"):
        bad.result(60)
    assert len(passes) < 8  # The cancelled request alone would take twelve.


def test_a_new_process_gives_the_same_answers_and_imports_no_training(model, trained, root):
    code = (
        "import json, sys, rlcd; print(json.dumps(rlcd.load(sys.argv[1], device='cpu', "
        "precision='fp32').decide(sys.argv[2]))); "
        "assert not {'trl', 'datasets', 'rlcd.training'} & set(sys.modules)"
    )
    out = subprocess.check_output([sys.executable, "-c", code, trained, STATE], cwd=root)
    same(json.loads(out), model.decide(STATE))


def test_a_model_without_an_adapter_imports_no_library_for_one(base, root):
    code = (
        "import sys, rlcd; rlcd.load(sys.argv[1], device='cpu'); "
        "assert not {'peft', 'bitsandbytes', 'sklearn', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, base()], cwd=root, check=True)


@pytest.mark.parametrize(
    "part",
    [
        "rlcd.json",
        "heads.safetensors",
        "adapter/adapter_model.safetensors",
        "adapter/adapter_config.json",
    ],
)
@pytest.mark.parametrize("damage", ["missing", "cut"])
def test_a_missing_or_damaged_part_is_an_error(part, damage, trained, tmp_path):
    path = shutil.copytree(trained, tmp_path / "m") / part
    path.unlink() if damage == "missing" else path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(rlcd.ModelError):
        rlcd.load(tmp_path / "m")


def test_a_newer_format_is_refused_by_number(trained, tmp_path):
    path = shutil.copytree(trained, tmp_path / "m") / "rlcd.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(rlcd.ModelError, match="format 99"):
        rlcd.load(tmp_path / "m")


def test_a_base_that_changed_since_training_is_refused(tmp_path):
    base = tiny.save("llama", tmp_path / "base")
    rlcd.train(toy.write(tmp_path, toy.records(20)), base=base, out=tmp_path / "m", **toy.QUICK)
    tiny.save("llama", base, initializer_range=0.2)
    with pytest.raises(rlcd.ModelError, match="has changed since training"):
        rlcd.load(tmp_path / "m")


def test_a_frame_gives_an_answer_for_each_row_and_one_state_is_refused(model):
    states = [row["state"] for row in toy.records(3)]
    for table in (pandas.DataFrame({"text": states}), pandas.DataFrame({"id": 7, "state": states})):
        for one, other in zip(model.decide_many(table), model.decide_many(states), strict=True):
            same(one, other)
    for state in (STATE, {"text": STATE}):
        with pytest.raises(rlcd.InputError, match="call decide"):
            model.decide_many(state)
