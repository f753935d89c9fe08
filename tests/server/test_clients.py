"""The real clients, the examples in serve/clients and the conformance suite."""

import asyncio
import json
import os
import shutil
import subprocess
import sys

import pytest
from typesafe_sdk import (
    AsyncTypeSafeClient,
    TypeSafeAuthenticationError,
    TypeSafeBadRequestError,
    TypeSafeClient,
)

from rlcd.server import body as intake
from tests.server.support import BODY, KEY, PATIENCE, probabilities

FITS = {"tiny": True, "mail": True, "table": True}
FITS |= {"judge": False, "browser": False, "compaction": False}  # In the tiny model's window.


def options(server):
    return {"base_url": server.url, "api_key": KEY, "timeout": PATIENCE}


def run(line, server):
    variables = {"TYPESAFE_BASE_URL": server.url, "TYPESAFE_API_KEY": KEY}
    variables |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY}
    variables["LANGSMITH_TRACING"] = "false"
    done = subprocess.run(
        line, env=os.environ | variables, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_sdk_gets_the_models_probabilities_from_compressed_bodies(keyed, model, monkeypatch):
    unpacked, unzstd = [], intake._DECODERS["zstd"]
    monkeypatch.setitem(intake._DECODERS, "zstd", lambda data: unpacked.append(1) or unzstd(data))
    call = {"state": "Export is broken. " * 80, "questions": BODY["questions"]}

    async def ask():
        async with AsyncTypeSafeClient(**options(keyed)) as client:
            return await client.system_one(**call)

    with TypeSafeClient(**options(keyed)) as client:
        responses = [client.system_one(**call), asyncio.run(ask())]
        assert responses[0].model == client.models.list().models[0].name
    expected = pytest.approx(probabilities(model.decide(**call)), abs=1e-4)
    for response in responses:
        assert response.request_id
        assert probabilities(response.model_dump()["answers"]) == expected
    assert len(unpacked) == 2


def test_the_sdk_recognises_a_wrong_key(keyed):
    client = TypeSafeClient(**options(keyed) | {"api_key": "wrong"})
    with client, pytest.raises(TypeSafeAuthenticationError):
        client.system_one(**BODY)


@pytest.mark.parametrize("name", FITS)
def test_each_sample_request_is_answered_or_called_too_long(server, root, name):
    body = json.loads((root / f"rlcd/bench/requests/{name}.json").read_bytes())
    with TypeSafeClient(**options(server)) as client:
        if FITS[name]:
            assert client.system_one(**body).answers.keys() == body["questions"].keys()
        else:
            with pytest.raises(TypeSafeBadRequestError) as raised:
                client.system_one(**body)
            assert raised.value.body["detail"]["error_type"] == "max_tokens_exceeded"


@pytest.mark.parametrize(
    "name", ["sdk.py", "with_langchain.py", "with_openai.py", "curl.sh", "sdk.mjs"]
)
def test_each_example_prints_the_servers_probability(keyed, root, name):
    folder = root / "serve/clients"
    if name == "curl.sh" and not shutil.which("curl"):
        pytest.skip("needs curl")
    if name == "sdk.mjs" and not (shutil.which("node") and (folder / "node_modules").exists()):
        pytest.skip("needs Node.js, and `npm install` in serve/clients")
    program = {".py": sys.executable, ".sh": "sh", ".mjs": "node"}[(folder / name).suffix]
    criteria = {"billing": "Charges and refunds", "technical": "Faults"}
    team = {"type": "choice", "instructions": "Who should take this?", "criteria": criteria}
    answers = keyed.client.post(
        "/v1/systemone",
        json={"state": "I was charged twice this month.", "questions": {"team": team}},
        headers={"authorization": f"Bearer {KEY}"},
    ).json()["answers"]
    assert str(answers["team"]["probabilities"]["billing"]) in run([program, folder / name], keyed)


@pytest.mark.parametrize(("name", "flags"), [("server", []), ("keyed", ["--key", KEY])])
def test_jevcompat_finds_no_fault(request, tmp_path, name, flags):
    server, report = request.getfixturevalue(name), tmp_path / "report.json"
    suite = [sys.executable, "-c", "import sys, jevcompat.cli as c; sys.exit(c.main())"]
    run([*suite, "test", server.url, "--json", report, *flags], server)
    results = json.loads(report.read_bytes())["results"]
    assert len(results) == 48
    assert {each["id"] for each in results if each["status"] != "pass"} == (
        {"auth.ignored-when-off"} if flags else {"auth.bearer", "auth.missing", "auth.invalid"}
    )
