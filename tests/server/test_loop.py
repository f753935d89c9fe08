"""Serve, log, learn, compare and promote, over HTTP."""

import json
import resource
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import pytest

import rlcd
from rlcd.cli.main import main
from rlcd.data.log import Decision, Log
from tests import toy
from tests.server.support import PATH, command, refusal, wait_until

ASKED = {"colour": toy.QUESTIONS["colour"]}
SETTINGS = toy.QUICK | {"epochs": 4, "learning_rate": 5e-3, "head_learning_rate": 1e-2}


def ask(server, state):
    response = server.client.post(PATH, json={"state": state, "questions": ASKED})
    assert response.status_code == 200
    return response


def tell(server, answered, **report):
    body = {"request_id": answered.headers["x-typesafe-request-id"], "feedback": {"colour": report}}
    return server.client.post("/v1/feedback", json=body)


def records(path):
    with closing(Log(path)) as log:
        return list(log.records())


def test_the_whole_loop(base, tmp_path, capsys):
    def labelled(name, count, seed):
        rows = toy.records(count, seed)
        rows = (
            {"state": f"{name} {r['state']}", "labels": {"colour": r["labels"]["colour"]}}
            for r in rows
        )
        return toy.write(tmp_path / name, rows)

    old, new, live, log = (tmp_path / name for name in ("old", "new", "live", "decisions.db"))
    rlcd.train(labelled("a", 9, 1), base=base(), out=old, **toy.QUICK)
    live.symlink_to(old)
    with command(live, tmp_path / "output", "--log", log) as server:
        for row in toy.records(500):
            answered = ask(server, row["state"])
            right = answered.json()["answers"]["colour"]["choice"] == row["labels"]["colour"]
            assert tell(server, answered, correct=right).status_code == 200
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("decisions.db*")} == {0o600}
        model = rlcd.train(log, base=old, out=new, **SETTINGS)
        fresh = model.decide_many(row["state"] for row in toy.records(20, 5))
        assert sum(each["colour"]["x_calibrated"] for each in fresh) >= 18
        assert main(["compare", server.url, str(new), str(labelled("b", 60, 2))]) == 0
        assert "PASS" in capsys.readouterr().out

        live.unlink()
        assert refusal(server.client.post("/v1/reload")) == (409, "conflict_error")
        live.symlink_to(new)
        names, done = [], threading.Event()

        def keep_asking():
            while not done.is_set():
                names.append(ask(server, "1 huge red!").json()["model"].split("@")[0])

        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(keep_asking) for _ in range(3)]
            wait_until(lambda: names)
            reloaded = server.client.post("/v1/reload")
            wait_until(lambda: "new" in names or not reloaded.is_success)
            done.set()
        assert [client.result() for client in clients] == [None] * 3
        assert (names[0], names[-1]) == ("old", "new")


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file sizes")
def test_acknowledged_rows_survive_a_full_disk_and_a_kill(base, tmp_path):
    log = tmp_path / "decisions.db"
    with command(base(), tmp_path / "output", "--log", log) as server:
        first = ask(server, "first")
        assert refusal(tell(server, first, label="mauve")) == (422, "body.feedback.colour")
        unknown = {"request_id": "req_0", "feedback": {"colour": {"correct": True}}}
        assert refusal(server.client.post("/v1/feedback", json=unknown))[0] == 404

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        assert ask(server, "while full").headers["x-rlcd-logged"] == "false"
        assert refusal(tell(server, first, label="red")) == (507, "storage_error")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert [tell(server, first, label="red").status_code for _ in range(2)] == [200, 200]

        acknowledged = [first.headers["x-typesafe-request-id"]]

        def keep_writing():
            with suppress(httpx.TransportError):
                while True:
                    response = tell(server, ask(server, "again"), label="red")
                    acknowledged.append(response.json()["request_id"])

        with ThreadPoolExecutor(4) as pool:
            for _ in range(4):
                pool.submit(keep_writing)
            wait_until(lambda: len(acknowledged) > 60)
            server.process.kill()
    kept = {row["request_id"]: row["feedback"] for row in records(log)}
    assert all(kept[name]["colour"]["label"] == "red" for name in acknowledged)


def test_without_a_log_feedback_is_refused(server):
    assert "--log" in server.client.post("/v1/feedback", json={}).json()["detail"]["message"]


@pytest.fixture
def filled(tmp_path):
    answers = {"colour": {"probabilities": {"red": 0.2, "green": 0.7, "blue": 0.1}}}
    with closing(Log(tmp_path / "log", create=True)) as log:
        log.add(
            [
                Decision(f"r{n}", n * 1e9, "m", 1.0, f"secret {n}.", ASKED, answers)
                for n in range(30)
            ]
        )
        log.add_feedback("r0", {"colour": {"correct": False}})
    return tmp_path / "log"


def test_feedback_counts_as_evidence_only_once_its_audit_is_complete(filled, tmp_path, capsys):
    def audited():
        return [
            r["request_id"]
            for r in records(filled)
            if r["feedback"].get("colour", {}).get("audited")
        ]

    assert records(filled)[0]["feedback"]["colour"] == {
        "answer": "green",
        "correct": False,
        "audited": False,
    }
    assert main(["log", "audit", str(filled), "--rows", "5"]) == 0
    drawn = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    drawn.sort(key=lambda row: row["request_id"] != "r0")
    reviewed = [row | {"feedback": {"colour": {"label": "red"}}} for row in drawn]
    assert main(["log", "feedback", str(filled), str(toy.write(tmp_path, reviewed[:4]))]) == 0
    assert audited() == []
    assert main(["log", "feedback", str(filled), str(toy.write(tmp_path, reviewed))]) == 0
    assert sorted(audited()) == sorted(row["request_id"] for row in drawn)


def test_deleting_erases_the_bytes_too(filled):
    assert main(["log", "delete", str(filled), "--id", "r7", "--older-than", "30"]) == 0
    assert [row["request_id"] for row in records(filled)] == [
        f"r{n}" for n in range(2, 30) if n != 7
    ]
    assert b"secret 7." not in filled.read_bytes() and b"secret 8." in filled.read_bytes()


def test_another_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "app.db")) as other:
        other.execute("CREATE TABLE users (name)")
    before = (tmp_path / "app.db").read_bytes()
    with pytest.raises(rlcd.RlcdError, match="not a decision log"):
        Log(tmp_path / "app.db", create=True)
    assert (tmp_path / "app.db").read_bytes() == before
