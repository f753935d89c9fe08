"""Questions that are answered together, from a remembered plan, get what each would alone."""

import gc
import threading
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest

import rlcd
from rlcd import Choice, Noul
from rlcd.model.answering import calibrated, doubt_of, with_claims
from rlcd.model.heads import Calibration, Heads
from rlcd.model.pages import join_pages
from rlcd.sampler import loading, plan
from rlcd.sampler import model as sampler
from rlcd.sampler.overlap import map_ahead
from tests import toy

STATES = [row["state"] for row in toy.records(20, seed=9)]
MIXED = toy.QUESTIONS | {
    "turned": Choice("Which colour?", {"blue": None, "red": None, "green": "Like grass"}),
    "new": Noul("Is it new?"),
    "some": Choice("Which colour?", {"blue": None, "red": None}),
    "paged": Choice("Which letter?", dict.fromkeys("edcba")),
    "only": Choice("Which?", {"this": None}),
    "also paged": Choice("Which digit?", dict.fromkeys("31542")),
}


@pytest.fixture(scope="module")
def loaded(trained):
    model = rlcd.load(trained, device="cpu", precision="fp32")
    model.renderer.frame = replace(model.renderer.frame, page_options=3)
    return model


@pytest.fixture
def model(loaded):
    known = loaded.manifest.questions
    colour = replace(known["colour"], calibration=Calibration(1.7, [0.5, 0, -1]), max_entropy=0.2)
    manifest = replace(loaded.manifest, questions=known | {"colour": colour})
    return loaded.with_manifest(manifest, loaded.ood)


def test_served_answers_are_those_that_calibration_measures_one_by_one(model):
    reasons = set()
    for request, hidden in model.run(model.prepare(s, model.plan(MIXED)) for s in [*STATES, "?"]):
        prediction, answers = model.read(request, hidden), model.answers(request, hidden)
        doubt = doubt_of(model.manifest, model.ood, prediction)
        assert list(answers) == list(prediction.logits) == list(MIXED)
        for name, (question, _, match, sources) in request.readings.items():
            weight, bias = model.heads.weight, model.heads.bias
            pages = [weight[each.rows] @ hidden[each.branch] + bias[each.rows] for each in sources]
            logits = join_pages([each.order for each in sources], pages)
            np.testing.assert_allclose(prediction.logits[name], logits, atol=1e-4)
            shares = calibrated(model.manifest, question, match, prediction.logits[name])
            assert answers[name] == with_claims(model.manifest, question, match, shares, doubt)
            reasons.add(answers[name].get("x_reason"))
    assert reasons >= {None, "unfamiliar", "some_options", "new_question"}


def test_learned_questions_take_one_product_and_a_repeated_set_is_not_read_again(
    model, monkeypatch
):
    first, products, logits = model.decide(STATES[0], toy.QUESTIONS), [], Heads.logits
    monkeypatch.setattr(sampler, "parse_questions", None)
    monkeypatch.setattr(Heads, "logits", lambda *args: products.append(1) or logits(*args))
    again = model.decide(STATES[0], dict(toy.QUESTIONS))
    np.testing.assert_allclose(toy.numbers(again), toy.numbers(first), atol=1e-5)
    assert len(products) == 1


def test_a_remembered_plan_serves_no_other_questions(model):
    def ask(criteria, kind="choice", **options):
        asked = {"q": {"type": kind, "instructions": "?", "criteria": criteria}}
        return model.plan(asked, **options).readings["q"].question

    assert ask({"1": None, "2": None}).options == ("1", "2")
    assert ask({"2": None, "1": None}).options == ("2", "1")
    assert ask(OrderedDict(a=None, b=None)).options == ("a", "b")
    assert ask({"maybe": "x"}, "noul", strict=False)
    for wrong in (({1: None, 2: None},), ({"maybe": "x"}, "noul")):
        with pytest.raises(rlcd.InputError):
            ask(*wrong)


def test_changing_a_question_or_an_answer_afterwards_changes_no_later_answer(model):
    def legend(levels):
        return model.decide("x", {"q": {"type": "score", "criteria": levels}})["q"]["legend"]

    legend(levels := ["low", "high"]).clear()
    levels.append("higher")
    assert legend(["low", "high"]) == {"0": "low", "1": "high"}
    assert len(legend(levels)) == 3


def test_a_state_that_grows_in_place_is_answered_as_it_was_when_it_was_given(model):
    def turns():
        transcript = []
        for state in STATES[:3]:
            transcript.append(state)
            yield transcript

    got, expected = model.decide_many(turns()), [model.decide(each) for each in turns()]
    np.testing.assert_allclose(*([*map(toy.numbers, x)] for x in (got, expected)), atol=1e-5)


def test_loading_leaves_the_garbage_collector_as_it_was(base):
    rlcd.load(base(), device="cpu")
    with pytest.raises(rlcd.ModelError):
        rlcd.load("nowhere")
    assert gc.isenabled() and not gc.get_freeze_count()


def test_only_the_most_recent_plans_are_remembered(model, monkeypatch):
    monkeypatch.setattr(plan, "_CACHE_SIZE", 4 * plan._LEAST_SIZE)
    asked = [{"q": Noul(f"Is it {n}?")} for n in range(6)]
    plans = [model.plan(each) for each in asked]
    assert model.plan(asked[5]) is plans[5] and model.plan(asked[0]) is not plans[0]


def test_a_card_works_on_one_batch_while_the_next_is_read_and_the_last_is_used():
    reading, using = threading.Event(), threading.Event()

    def batches():
        yield 0
        reading.set()
        yield 1

    results = map_ahead(lambda batch: (reading, using)[batch].wait(20), batches())
    assert next(results)
    using.set()
    assert list(results) == [True]


def test_overlapped_batches_keep_their_order_up_to_a_bad_state(model, monkeypatch):
    expected, got, threads = list(model.decide_many(STATES)), [], threading.active_count()
    monkeypatch.setattr(model.scheduler.backend, "accelerated", True)
    monkeypatch.setattr(sampler, "_ROWS_AT_ONCE", 4)
    with pytest.raises(rlcd.InputError, match="state 21"):
        for answers in model.decide_many([*STATES, 7]):
            got.append(toy.numbers(answers))
    np.testing.assert_allclose(got, [*map(toy.numbers, expected)], atol=1e-5)
    next(model.decide_many(STATES))
    assert threading.active_count() <= threads


def test_the_cache_suits_the_card_unless_its_size_is_given(base, monkeypatch):
    def capacity(**options):
        return rlcd.load(base(), device="cpu", **options).scheduler.cache.capacity

    assert capacity() == loading.DEFAULT_CACHE_BYTES
    spare = "rlcd.backbones.causal.serving.backend.TorchBackend.spare_bytes"
    monkeypatch.setattr(spare, 120 * 10**9)
    assert (capacity(), capacity(cache_bytes=5)) == (30 * 10**9, 5)


@pytest.mark.gpu
def test_gpu_batches_overlap_and_the_cache_is_a_share_of_the_card(trained, loaded, monkeypatch):
    import torch

    model = rlcd.load(trained, device="cuda", precision="fp32")
    assert model.scheduler.backend.accelerated
    assert 0 < model.scheduler.cache.capacity <= torch.cuda.mem_get_info()[1] / 4
    monkeypatch.setattr(sampler, "_ROWS_AT_ONCE", 4)
    got, expected = ([*map(toy.numbers, each.decide_many(STATES))] for each in (model, loaded))
    np.testing.assert_allclose(got, expected, atol=1e-3)
