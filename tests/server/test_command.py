"""`rlcd serve` as a process: its refusals, its memory, its log and its last moments."""

import gzip
import json
import re
import signal
import socket
import sys

import psutil
import pytest
import zstandard

from rlcd.cli.main import main
from tests.server.support import BODY, KEY, PATIENCE, command, listening, refusal, wait_until


@pytest.fixture
def fails(capsys, monkeypatch):
    """Gives the error of a command whose model does not exist, so that it can never listen."""
    monkeypatch.delenv("RLCD_API_KEY", raising=False)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*flags):
        assert main(["serve", "absent", "--port", "0", *flags]) == 2
        return capsys.readouterr().err

    return run


def test_an_outside_address_needs_a_key_or_the_flag(fails, monkeypatch):
    assert "no such model" in fails()
    assert "RLCD_API_KEY" in fails("--host", "0.0.0.0")
    assert "no such model" in fails("--host", "0.0.0.0", "--no-api-key")
    assert "no such model" in fails("--host", "0.0.0.0", "--api-key", KEY)
    monkeypatch.setenv("RLCD_API_KEY", "")
    assert "RLCD_API_KEY" in fails("--host", "0.0.0.0")


def test_bad_flags_stop_it_before_the_model_loads(fails):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in fails("--port", str(taken.getsockname()[1]))
    assert "Cannot listen" in fails("--port", "70000")
    assert "--queue-tokens" in fails("--queue-tokens", "0")
    assert "API key" in fails("--api-key", "")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("serve") / "log"


@pytest.fixture(scope="module")
def process(folder, log):
    """One process for the tests below, since starting takes seconds. The last one stops it."""
    flags = ["--device", "cpu", "--drain-seconds", "2"]
    with command(folder, log, *flags, RLCD_API_KEY=KEY, OMP_NUM_THREADS="1") as running:
        assert running.post().status_code == 401
        running.client.headers["authorization"] = f"Bearer {KEY}"
        assert running.post().status_code == 200
        yield running


def test_serving_imports_no_training_library(process, log):
    imported = set(re.findall(r"\| +([\w.]+)$", log.read_text(), re.MULTILINE))
    assert "rlcd.server.app" in imported
    assert not imported & {"rlcd.training", "trl", "datasets"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits on another process")
def test_bombs_and_deep_nesting_are_refused_under_a_memory_cap(process):
    zeros = bytes(2**24)
    lists = b'{"state": [' + b"[]," * 10**7 + b"[]]}"
    towers = b'{"state": [' + (b"[" * 500 + b"]" * 500 + b",") * 30_000 + b"[]]}"
    words = b'{"state": "", "questions": {"q": {"type": "noul", "instructions": "%s"}}}'
    bombs = [
        ("zstd", zstandard.compress(zeros) * 1024, 413),
        ("gzip", gzip.compress(zeros * 4, 1), 413),
        ("zstd", zstandard.compress(b"[" * 30_000_000), 400),
        ("zstd", zstandard.compress(lists), 400),
        ("zstd", zstandard.compress(towers), 400),
        ("zstd", zstandard.compress(words % (b"ab " * 10**7)), 400),
    ]
    child = psutil.Process(process.process.pid)
    limits = child.rlimit(psutil.RLIMIT_AS)
    child.rlimit(psutil.RLIMIT_AS, (child.memory_info().vms + 400 * 2**20, limits[1]))
    for encoding, content, status in bombs:
        assert refusal(process.send(content, content_encoding=encoding))[0] == status
    child.rlimit(psutil.RLIMIT_AS, limits)


def test_states_and_keys_stay_out_of_the_log(process, log):
    process.post(state="confidential")
    process.post(state="confidential", questions={"confidential": "confidential"})
    process.send(b'{"state": "confidential')
    process.client.get("/confidential?state=confidential")
    assert "confidential" not in log.read_text()
    assert KEY not in log.read_text()


def test_sigterm_ends_readiness_and_finishes_what_was_begun(process, log):
    def slow_body():
        yield b" "
        assert process.client.get("/ready").status_code == 200
        process.process.terminate()
        wait_until(lambda: process.client.get("/ready").status_code == 503)
        wait_until(lambda: not listening(process))
        yield json.dumps(BODY).encode()

    assert process.send(slow_body()).status_code == 200
    assert process.process.wait(PATIENCE) == 0
    assert "Traceback" not in log.read_text()
