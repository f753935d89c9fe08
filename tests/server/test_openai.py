"""OpenAI's /v1/decisions, with the real client."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typesafe_sdk import TypeSafeClient

from rlcd.data.log import Log
from rlcd.errors import UnsupportedError
from rlcd.evaluation.remote import Remote
from rlcd.schema.examples import Example
from rlcd.schema.questions import Noul, parse_questions
from rlcd.server.journal import Journal
from rlcd.server.openai import as_system_one
from tests.server.support import BODY, KEY, MOOD, OWN, PATIENCE, places, probabilities, serving

PATH, STATE = "/v1/decisions", BODY["state"]
TEAM = {
    "type": "choice",
    "name": "team",
    "instructions": "Which team?",
    "choices": [
        {"value": "billing", "description": "Charges"},
        {"value": "technical", "description": "Faults"},
        {"value": "other"},
    ],
}
DEADLINE = {"type": "predicate", "name": "deadline", "instructions": "Is there a deadline?"}
LEVELS = [{"label": "Calm"}, {"label": "Angry", "description": "Shouts"}]
UPSET = {"type": "score", "name": "upset", "instructions": "How upset?", "levels": LEVELS}
CALL = {"model": "gpt-6-luna", "input": STATE, "questions": [TEAM, DEADLINE, UPSET]}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,"}


def decide(server, key=KEY, **changes):
    options = {"max_retries": 0, "timeout": PATIENCE, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, **options) as client:
        return client.decisions.create(**CALL | changes)


def user(*parts):
    return {"role": "user", "content": list(parts)}


def text(words):
    return {"type": "input_text", "text": words}


def test_both_clients_get_the_same_probabilities_for_all_three_types(keyed):
    decision = decide(keyed)
    team, deadline, upset = decision.answers
    levels = {"type": "score", "instructions": "How upset?", "criteria": ["Calm", "Angry: Shouts"]}
    with TypeSafeClient(base_url=keyed.url, api_key=KEY, timeout=PATIENCE) as client:
        response = client.system_one(state=STATE, questions=OWN | {"upset": levels})
    theirs = response.model_dump()["answers"]
    assert [each.name for each in decision.answers] == list(theirs)
    assert {p.value: p.probability for p in team.probabilities} == theirs["team"]["probabilities"]
    assert (team.choice, team.confidence) == (
        theirs["team"]["choice"],
        theirs["team"]["confidence"],
    )
    assert deadline.probability == theirs["deadline"]["noul"]
    assert [(p.value, p.label) for p in upset.probabilities] == [(0, "Calm"), (1, "Angry")]
    shares = [p.probability for p in upset.probabilities]
    assert shares == list(theirs["upset"]["probabilities"].values())
    assert upset.score == theirs["upset"]["score"]
    assert decision.model == response.model
    assert decision.usage.total_tokens == response.usage.input_tokens + 3


def test_the_clients_answers_say_whether_to_act(proven):
    with serving(proven) as server:
        team, deadline, upset = decide(server).answers
    assert (team.x_act, team.x_readout, team.x_calibrated) == (True, "learned", True)
    assert (deadline.x_reason, upset.x_reason) == ("below_threshold", "new_question")


@pytest.mark.parametrize(
    ("given", "state"),
    [
        ([{"role": "user", "content": "a"}], "a"),
        ([user(text("a"), text("b")), user(text("c"))], "a\nb\n\nc"),
        ([user({"type": "input_json", "data": {"a": [1]}})], {"a": [1]}),
        ([user(text("a"), {"type": "input_json", "data": {"b": 1}})], 'a\n{"b": 1}'),
        (
            [
                user(text("a")),
                {"role": "assistant", "content": [{"type": "output_text", "text": "b"}]},
                {"type": "function_call_output", "id": "1", "call_id": "2", "output": [text("c")]},
            ],
            [
                {"role": "user", "content": "a"},
                {"role": "assistant", "content": "b"},
                {"type": "function_call_output", "call_id": "2", "output": "c"},
            ],
        ),
    ],
)
def test_each_form_of_input_is_a_state(server, model, monkeypatch, given, state):
    seen, prepare = [], model.prepare
    monkeypatch.setattr(model, "prepare", lambda *each: seen.append(each[0]) or prepare(*each))
    decide(server, input=given)
    assert seen == [state]


def test_values_keep_their_types_and_questions_need_no_names(server):
    values = [True, "true", False]
    typed = {"type": "choice", "instructions": "So?", "choices": [{"value": v} for v in values]}
    answers = decide(server, questions=[typed, DEADLINE, DEADLINE]).answers
    assert [each.name for each in answers] == [None, "deadline", "deadline"]
    assert [each.value for each in answers[0].probabilities] == values
    assert answers[0].choice == max(answers[0].probabilities, key=lambda p: p.probability).value


def test_a_trained_noul_with_described_sides_is_reached_by_a_predicate(model):
    sided = Noul("Is there a deadline?", {"true": "A date is named", "false": "None is"})
    known = model.manifest.questions
    known = known | {"deadline": replace(known["deadline"], question=sided)}
    model = model.with_manifest(replace(model.manifest, questions=known), model.ood)
    with serving(model, strict=True) as server:
        [plain] = decide(server, questions=[DEADLINE]).answers
        [remote] = Remote(server.url + PATH, None).answers([Example(STATE, {"q": sided}, {})])
        other = DEADLINE | {"instructions": "Is there a deadline?\nYes: Any time is named"}
        with pytest.raises(openai.BadRequestError) as raised:
            decide(server, questions=[other])
    assert plain.x_readout == remote["q"]["x_readout"] == "learned"
    assert (raised.value.code, raised.value.param) == ("new_question", 'questions["deadline"]')


@pytest.mark.parametrize(
    ("changes", "code", "param"),
    [
        ({"model": "other"}, "api_usage_error", "model"),
        ({"input": None}, "missing", "input"),
        ({"input": [user(IMAGE)]}, "api_usage_error", "input[0].content[0]"),
        ({"input": "0" * 9000}, "max_tokens_exceeded", None),
        ({"questions": []}, "value_error", "questions"),
        ({"questions": [TEAM, DEADLINE | {"type": "noul"}]}, "value_error", "questions[1].type"),
        (
            {"questions": [TEAM | {"choices": [{"value": "a"}] * 2}]},
            "value_error",
            "questions[0].choices",
        ),
        (
            {"questions": [TEAM | {"choices": [{"value": 1}]}]},
            "value_error",
            "questions[0].choices[0].value",
        ),
        ({"questions": [UPSET | {"levels": LEVELS * 6}]}, "value_error", 'questions["upset"]'),
    ],
)
def test_bad_fields_are_refused_in_openais_shape(server, model, changes, code, param):
    computed = model.scheduler.tokens_computed
    with pytest.raises(openai.BadRequestError) as raised:
        decide(server, **changes)
    error = raised.value
    assert (error.type, error.code, error.param) == ("invalid_request_error", code, param)
    assert error.request_id and model.scheduler.tokens_computed == computed


def test_the_key_and_the_limits_hold_on_this_path_too(keyed, server):
    with pytest.raises(openai.AuthenticationError) as raised:
        decide(keyed, key="wrong")
    assert raised.value.code == "authentication_error"
    for content, status, code in ((b"{", 400, "json_invalid"), (bytes(2**25 + 1), 413, "request_")):
        response = server.client.post(PATH, content=content)
        assert response.status_code == status and response.json()["error"]["code"].startswith(code)


FULL = CALL | {"input": [user(text("a")), {"type": "function_call_output", "output": [text("b")]}]}
ODD = st.sampled_from([None, True, 1, "", "\ud83d", [], [[]], {}, {"type": []}, [{}]])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(places(FULL))[1:]), ODD)
def test_no_misplaced_value_is_the_servers_fault(server, path, value):
    holder = body = json.loads(json.dumps(FULL))
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    assert server.client.post(PATH, content=json.dumps(body)).status_code in (200, 400)


def test_a_decision_is_counted_and_logged_and_takes_feedback(model):
    with closing(Journal(Log(Path("log"), create=True))) as journal, serving(model) as server:
        server.app.state.journal = journal
        told = {"request_id": decide(server)._request_id, "feedback": {"team": {"label": "other"}}}
        assert server.client.post("/v1/feedback", json=told).status_code == 200
        assert server.metric("rlcd_requests_total", route=PATH, status="200") == 1
        assert server.metric("rlcd_answers_total", question="team") == 1
    with closing(Log(Path("log"))) as log:
        [record] = log.records()
    assert (record["state"], record["questions"]["team"]) == (STATE, OWN["team"])
    assert record["feedback"]["team"]["label"] == "other"


@pytest.mark.parametrize("state", [STATE, {"subject": "Hi", "n": 2}, ["a", "b"], [{"a": 1}]])
def test_our_own_client_gets_the_same_answers_in_both_protocols(server, state):
    rows = [Example(state, parse_questions(OWN | {"mood": MOOD}), {})]
    [ours], [theirs] = (Remote(server.url + path, None).answers(rows) for path in ("", PATH))
    assert probabilities(theirs) == pytest.approx(probabilities(ours), abs=1e-12)
    for name, answer in ours.items():
        assert theirs[name] | {"probabilities": 0} == answer | {"probabilities": 0}


def test_an_image_outside_a_message_is_refused_too():
    with pytest.raises(UnsupportedError, match="input_image"):
        as_system_one(CALL | {"input": [IMAGE]}, {})
