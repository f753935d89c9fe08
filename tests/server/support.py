"""Real servers on loopback for the tests: in a thread, or as the command in its own process."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from rlcd.sampler.batcher import pass_runner
from rlcd.server.access import Access
from rlcd.server.app import in_background, make_server
from rlcd.server.roster import Roster
from rlcd.server.served import Served

PATIENCE = 120  # Seconds. It guards against hangs, and says nothing about speed.
PATH = "/v1/systemone"
KEY = "s3cret"
OWN = {
    "team": {
        "type": "choice",
        "instructions": "Which team?",
        "criteria": {"billing": "Charges", "technical": "Faults", "other": None},
    },
    "deadline": {"type": "noul", "instructions": "Is there a deadline?"},
}
MOOD = {"type": "score", "instructions": "How upset?", "criteria": ["Calm", {"very": ["Angry"]}]}
BODY = {"model": "jev-latest", "state": "Export is broken.", "questions": OWN | {"mood": MOOD}}


@dataclass
class Running:
    url: str
    client: httpx.Client
    app: Any = None
    uvicorn: Any = None
    process: Any = None

    def post(self, **changes):
        return self.client.post(PATH, json=BODY | changes)

    def send(self, content, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.client.post(PATH, content=content, headers=named)

    def metric(self, name, /, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


@contextmanager
def serving(model, access=None, queue_tokens=None, strict=False):
    """Serve a model, or a dict of them by name."""
    models, runner = model if isinstance(model, dict) else {model.name: model}, pass_runner()

    def load(name):
        return Served(models[name], queue_tokens, strict, runner)

    with running(Roster(models, load, anonymous=models is not model), access) as server:
        yield server


@contextmanager
def running(roster, access=None):
    server = make_server(roster, access or Access())
    with closing(roster), in_background(server) as url, _client(url) as client:
        yield Running(url, client, server.config.app, server)


@contextmanager
def command(model, log, *flags, **variables):
    """Run `rlcd serve`, with its output and the modules that it imports written to `log`."""
    line = [sys.executable, "-X", "importtime", "-m", "rlcd", "serve", model, "--port", "0", *flags]
    with log.open("w") as output:
        process = subprocess.Popen(line, stdout=output, stderr=output, env=os.environ | variables)
    try:
        wait_until(lambda: "Serving " in log.read_text() or process.poll() is not None)
        url = re.search(r"Serving .* at (\S+)", log.read_text())[1]
        with _client(url) as client:
            yield Running(url, client, process=process)
    finally:
        process.kill()
        process.wait()


def listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.client.base_url.port)) == 0


def wait_until(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(0.01)


def refusal(response):
    """Give an error's status with its type, or for a 422 its place, having checked its shape."""
    assert response.headers["x-typesafe-request-id"]
    detail = response.json()["detail"]
    if response.status_code == 422:
        assert detail[0].keys() == {"loc", "msg", "type"}
        return 422, ".".join(map(str, detail[0]["loc"]))
    assert detail.keys() == {"error_type", "message"}
    return response.status_code, detail["error_type"]


def probabilities(answers):
    """Flatten answers, for comparing with `pytest.approx`."""
    return {
        (name, str(option)): p
        for name, answer in answers.items()
        for option, p in (answer.get("probabilities") or {"yes": answer["noul"]}).items()
    }


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


def _client(url):
    return httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)
