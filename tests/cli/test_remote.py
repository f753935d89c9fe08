"""`rlcd predict URL`, against a scripted server on the loopback address."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pandas
import pytest

from rlcd.cli.main import main
from rlcd.data.teacher import teacher_answers
from rlcd.evaluation import pacing

QUESTIONS = {"odd": {"type": "noul", "instructions": "Is it odd?"}}
LEVELS = [{"label": "small"}, {"label": "large"}]


class Handler(BaseHTTPRequestHandler):
    """Answers row N with N / 100, unless the server's `script` gives a status and headers."""

    def do_GET(self):
        self.reply(404, {}, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        number = int(body["input" if self.path == "/v1/decisions" else "state"].split()[1])
        self.server.asked.append(number)
        self.server.models.add(body["model"])
        status, headers = self.server.script(number) or (200, {})
        if status and self.path == "/v1/decisions":
            self.reply(status, headers, {"answers": self.server.decide(number, body["questions"])})
        elif status:
            self.reply(status, headers, {"answers": {"odd": {"noul": number / 100}}})

    def reply(self, status, headers, body):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(pacing, "_FIRST_WAIT", 0.001)
    Path("questions.json").write_text(json.dumps(QUESTIONS))
    Path("rows.csv").write_text(
        "id,text,odd\n" + "".join(f"{n},row {n},{n % 2}\n" for n in range(20))
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.asked, made.models, made.script = [], set(), lambda _: None
        made.url = f"http://127.0.0.1:{made.server_port}"
        made.words = ["predict", made.url, "rows.csv", "--state", "text"]
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


def check_whole(text, count=20):
    rows = [json.loads(line) for line in text.splitlines()]
    assert [(row["id"], row["answers"]["odd"]["noul"]) for row in rows] == [
        (str(n), n / 100) for n in range(count)
    ]


def test_it_says_where_the_rows_go_before_it_sends_any(server, capsys):
    said = []
    server.script = lambda _: said.append(capsys.readouterr().err)
    words = [word.replace("//", "//me:hunter2@") for word in server.words]
    assert main([*words, "--remote-model", "jev-1.13", "--concurrency", "1"]) == 0
    assert said[0] == f"Sending 20 rows to {server.url}, for the model jev-1.13.\n"
    assert server.models == {"jev-1.13"}
    check_whole(capsys.readouterr().out)
    assert {path.name for path in Path().iterdir()} == {"questions.json", "rows.csv"}


def test_as_many_requests_as_allowed_are_under_way_and_no_more(server, run):
    together, room = threading.Barrier(5, timeout=30), threading.Semaphore(5)

    def script(_):
        if not room.acquire(blocking=False):
            return 400, {}
        together.wait()
        room.release()

    server.script = script
    check_whole(run(*server.words, "--concurrency", 5))


@pytest.mark.parametrize("status", [408, 429, 500, 503, 529, None])
def test_a_passing_fault_is_tried_again(server, run, status):
    server.script = lambda n: (status, {}) if n == 7 and server.asked.count(7) < 3 else None
    check_whole(run(*server.words))
    assert Counter(server.asked) == Counter([*range(20), 7, 7])


def test_no_request_goes_before_the_time_that_the_server_names(server, run):
    times = []

    def script(_):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}) if len(times) == 1 else None

    server.script = script
    check_whole(run(*server.words, "--concurrency", 1))
    assert times[1] - times[0] >= 1


def test_every_form_of_retry_after_is_read():
    def wait(**headers):
        return pacing._retry_after(
            httpx.Headers({k.replace("_", "-"): v for k, v in headers.items()})
        )

    assert wait(retry_after="7", retry_after_ms="250") == 0.25
    assert 500 < wait(retry_after=formatdate(time.time() + 600, usegmt=True)) <= 600
    assert wait(retry_after="soon") == wait(retry_after="nan") == wait() == 0


@pytest.mark.parametrize(
    ("reply", "tries", "message"),
    [
        ((400, {}), 1, "line 11: the server said 400"),
        ((500, {}), 8, "line 11: the server said 500"),
        ((429, {"Retry-After": "3600"}), 1, "wait 60 minutes"),
    ],
)
def test_a_lasting_fault_stops_it_and_loses_no_answer(server, run, reply, tries, message):
    server.script = lambda n: reply if n == 9 else None
    assert message in run(*server.words, "--concurrency", 1, status=2)
    assert server.asked == [*range(9), *[9] * tries]
    server.asked, server.script = [], lambda _: None
    check_whole(run(*server.words))
    assert sorted(server.asked) == [*range(9, 20)]


def test_a_killed_job_sends_no_finished_row_again(server, run, root):
    last, released = threading.Event(), threading.Event()

    def script(number):
        if number == 12:
            last.set()
        if number in (3, 12):  # Both threads now wait, and the rows between finished out of order.
            released.wait(60)
            return None, {}

    server.script, words = script, [*server.words, "--out", "out.jsonl", "--concurrency", "2"]
    code = f"import sys; sys.path.insert(0, {str(root)!r}); from rlcd.cli.main import main; main()"
    with subprocess.Popen([sys.executable, "-c", code, *words]) as job:
        reached = last.wait(60)
        job.kill()
    released.set()
    assert reached and not Path("out.jsonl").exists()
    server.asked, server.script = [], lambda _: None
    run(*words)
    assert sorted(server.asked) == [3, *range(12, 20)]
    check_whole(Path("out.jsonl").read_text())
    assert {path.name for path in Path().iterdir()} == {"questions.json", "rows.csv", "out.jsonl"}


def test_a_higher_limit_pays_only_for_the_further_rows(server, run):
    run(*server.words, "--limit", 3, "--out", "trial.xlsx")
    check_whole(run(*server.words, "--limit", 8), 8)
    run(*server.words, "--out", "all.jsonl")
    check_whole(Path("all.jsonl").read_text())
    assert sorted(server.asked) == [*range(20)] and not list(Path().glob("*.unfinished*"))


def test_another_model_or_question_reuses_no_answer(server, run):
    run(*server.words, "--limit", 1)
    run(*server.words, "--limit", 1, "--remote-model", "other")
    Path("questions.json").write_text(json.dumps(QUESTIONS).replace("Is it", "Is that"))
    run(*server.words, "--limit", 1)
    assert server.asked == [0, 0, 0]


def test_copies_are_sent_once_and_a_bad_row_sends_nothing(server, run):
    Path("rows.csv").write_text("id,text\n" + "1,row 1\n" * 5)
    assert len(run(*server.words).splitlines()) == 5 and server.asked == [1]
    Path("rows.csv").write_text("id,text\n1,row 1\n2,row 2,more\n")
    assert "line 3" in run(*server.words, status=2) and server.asked == [1]


@pytest.mark.parametrize(("command", "status"), [("evaluate", 0), ("compare", 1)])
def test_a_server_is_measured_by_the_name_of_its_model(server, run, command, status):
    flags = "--state", "text", "--questions", "questions.json", "--unseen", "--no-report"
    urls = [server.url] * (1 + status)
    run(command, *urls, "rows.csv", *flags, "--remote-model", "jev-1.13", status=status)
    assert server.models == {"jev-1.13"}


def refusing(number, questions):
    """Answers in OpenAI's protocol, but not whether every fourth row is odd."""
    expected = [
        {"name": "odd", "type": "predicate", "instructions": "Is it odd?"},
        {"name": "size", "type": "score", "instructions": "", "levels": LEVELS},
    ]
    assert questions == expected[: len(questions)]
    odd = {"type": "predicate", "probability": number % 2} if number % 4 else {"type": "refusal"}
    shares = [LEVELS[n] | {"value": n, "probability": p} for n, p in ((1, 0.75), (0, 0.25))]
    size = {"type": "score", "score": 0.75, "confidence": 0.6, "probabilities": shares}
    return [odd | {"name": "odd"}, size | {"name": "size"}][: len(questions)]


@pytest.fixture
def decisions(server):
    size = {"type": "score", "criteria": [each["label"] for each in LEVELS]}
    Path("questions.json").write_text(json.dumps(QUESTIONS | {"size": size}))
    server.decide, server.words[1] = refusing, f"{server.url}/v1/decisions"
    return server


def test_a_url_that_ends_with_openais_path_is_asked_in_that_protocol(decisions, capsys):
    rows = "".join(f"row {n},{n % 2}\n" for n in range(1, 21))
    Path("rows.csv").write_text("text,odd\n" + rows)
    flags = ["--questions", "questions.json", "--label", "odd", "--json", "--no-report", "--unseen"]
    assert main(["evaluate", *decisions.words[1:], *flags]) == 0
    out, err = capsys.readouterr()
    figures = json.loads(out)["questions"]["odd"]
    assert decisions.models == {"gpt-6-luna"}
    assert "refused 5 questions, which count as guesses" in err
    assert figures["rows"] == 20 and figures["brier"]["value"] == pytest.approx(5 * 0.5**2 / 20)


def test_answers_in_another_order_than_the_questions_are_not_trusted(decisions, capsys):
    decisions.decide = lambda *given: refusing(*given)[::-1]
    assert main(decisions.words) == 2
    assert "not in the order of the questions" in capsys.readouterr().err


def test_a_refused_question_gets_no_label_and_the_rows_others_do(decisions, run):
    rows = [json.loads(line) for line in run(*decisions.words).splitlines()]
    assert rows[0]["answers"]["odd"] == {"type": "refusal", "x_reason": "refused"}
    assert [list(teacher_answers(row)) for row in rows[:2]] == [["size"], ["odd", "size"]]
    assert rows[0]["answers"]["size"]["probabilities"] == {"0": 0.25, "1": 0.75}
    run(*decisions.words, "--out", "out.csv")
    table = pandas.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert list(table["answers.odd.label"][:3]) == ["", "True", "False"]
    assert list(table["answers.odd.x_reason"][:2]) == ["refused", ""]
    assert set(table["answers.size.label"]) == {"large"}
