"""Full queues, slow passes, clients that leave and requests that fail."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from rlcd.bench.serving import http_ratio
from tests.server.support import (
    BODY,
    PATH,
    PATIENCE,
    listening,
    probabilities,
    refusal,
    serving,
    wait_until,
)

LONG = "0" * 3000  # As many tokens, and so several passes.


def test_a_full_queue_gives_529_while_probes_still_answer(gated):
    server, gate = gated
    with ThreadPoolExecutor() as pool:
        first = pool.submit(server.post, state=LONG)
        assert gate.reached.wait(PATIENCE)
        second = server.post(state=LONG)
        probes = [server.client.get(path).status_code for path in ("/health", "/ready")]
        gate.opened.set()
    assert refusal(second) == (529, "overloaded_error")
    assert int(second.headers["retry-after"]) > 0
    assert probes == [200, 200]
    assert first.result().status_code == server.post(state=LONG).status_code == 200


def test_stopping_finishes_the_queue(gated):
    server, gate = gated
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(server.post, state=LONG)
        assert gate.reached.wait(PATIENCE)
        server.uvicorn.should_exit = True
        wait_until(lambda: not listening(server))
        gate.opened.set()
    assert sent.result().status_code == 200


@pytest.mark.parametrize("padding", [0, 100_000])
def test_work_for_a_client_that_has_gone_is_dropped(gated, model, padding):
    server, gate = gated
    before = model.scheduler.tokens_computed
    connection = HTTPConnection("127.0.0.1", server.client.base_url.port)
    connection.request("POST", PATH, json.dumps(BODY | {"state": LONG}) + " " * padding)
    assert gate.reached.wait(PATIENCE)
    connection.close()
    wait_until(lambda: server.metric("rlcd_requests_total", status="499"))
    gate.opened.set()
    wait_until(lambda: not server.metric("rlcd_queue_tokens"))
    assert model.scheduler.tokens_computed - before == model.scheduler.backend.pack_tokens


def test_a_failing_request_fails_alone_and_its_state_stays_out_of_the_log(
    caplog, gated, model, monkeypatch
):
    server, gate = gated
    states = ["first", "second", "confidential", "fourth"]
    poison, shared = model.renderer.trunk(states[2]), []

    def run(work):
        if any(each.tree.trunk[: len(poison)] == poison for each in work):
            shared.append(len(work))
            raise RuntimeError(states[2])
        return gate(work)

    monkeypatch.setattr(model.scheduler.backend, "run", run)
    with ThreadPoolExecutor() as pool:
        sent = []
        for state in states:
            queued = server.metric("rlcd_queue_tokens")
            sent.append(pool.submit(server.post, state=state))
            wait_until(lambda queued=queued: server.metric("rlcd_queue_tokens") > queued)
            assert gate.reached.wait(PATIENCE)
        gate.opened.set()
    responses = [each.result() for each in sent]
    assert shared == [3, 1]
    assert [response.status_code for response in responses] == [200, 200, 500, 200]
    alone = probabilities(server.post(state="fourth").json()["answers"])
    assert probabilities(responses[3].json()["answers"]) == pytest.approx(alone, abs=1e-4)
    log = caplog.text
    assert f"{responses[2].headers['x-typesafe-request-id']} raised RuntimeError" in log
    assert states[2] not in log + responses[2].text


def test_the_load_test_gets_right_answers_or_529(model, root):
    with serving(model, queue_tokens=3000) as server:
        line = [sys.executable, root / "benchmarks/load.py", server.url]
        line += ["--seconds", "0.25", "--tolerance", "1e-4"]
        output = subprocess.run(line, capture_output=True, check=True, timeout=PATIENCE).stdout
        assert server.metric("rlcd_queue_tokens") == 0
    assert json.loads(output.splitlines()[-1])["statuses"]["200"] > 0


def test_the_ratio_to_decide_many_asks_about_states_that_never_repeat(model, monkeypatch):
    states, checked = [], model._checked
    monkeypatch.setattr(model, "_checked", lambda state: states.append(state) or checked(state))
    monkeypatch.setattr("rlcd.bench.serving._first_number", iter(range(0, 10**7, 10**6)).__next__)
    figures = http_ratio(model, ['It\'s "broken".', "Wo ist mein Gerät?"], seconds=0.1)
    assert len(set(states)) == len(states) > 3 * 64
    ratio = figures["http_per_s"] / figures["decide_many_per_s"]
    assert figures["ratio"] == pytest.approx(ratio, abs=0.01)


def test_a_slow_body_does_not_hold_up_probes_or_take_the_event_loop_with_it(model, monkeypatch):
    reached, go, trunk = threading.Event(), threading.Event(), model.renderer.trunk
    tokenizer, entered = threading.Lock(), []

    def slow(state):
        entered.append(state)
        with tokenizer:
            reached.set()
            assert go.wait(PATIENCE)
            return trunk(state)

    monkeypatch.setattr(model.renderer, "trunk", slow)
    with serving(model) as server, ThreadPoolExecutor() as pool:
        large = pool.submit(server.send, json.dumps(BODY) + " " * 100_000)
        assert reached.wait(PATIENCE)
        small = pool.submit(server.post)
        wait_until(lambda: len(entered) == 2)
        assert server.client.get("/health").status_code == 200
        go.set()
        assert large.result().status_code == small.result().status_code == 200
