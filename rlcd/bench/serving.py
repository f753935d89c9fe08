"""What HTTP costs: the rows a second of many clients, beside those of `decide_many`."""

import itertools
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import httpx
from prometheus_client.parser import text_string_to_metric_families

from rlcd.bench import flood
from rlcd.errors import RlcdError
from rlcd.sampler.model import Model
from rlcd.server.access import Access
from rlcd.server.app import in_background, make_server
from rlcd.server.roster import Roster
from rlcd.server.served import Served

CLIENTS = 64
_WARM_UP = 0.2  # Of the measured time.


def http_ratio(
    model: Model, messages: Sequence[str], seconds: float = 8, url: str | None = None
) -> dict[str, Any]:
    """Ask a model's own questions about distinct short states in both ways, for `seconds` each.

    `url` is a server of the same model. Without it, this process serves it on loopback.
    """
    with ExitStack() as stack:
        if url is None:
            roster = stack.enter_context(closing(Roster([model.name], lambda _: Served(model))))
            url = stack.enter_context(in_background(make_server(roster, Access())))
        _in_python(model, messages, _WARM_UP * seconds)
        plain, plain_cpu = _in_python(model, messages, seconds)
        _over_http(url, model, messages, _WARM_UP * seconds)
        served, served_cpu = _over_http(url, model, messages, seconds)
    return {
        "clients": CLIENTS,
        "decide_many_per_s": round(plain, 1),
        "http_per_s": round(served, 1),
        "ratio": round(served / plain, 2),
        "decide_many_cpu_us": round(1e6 * plain_cpu),
        "server_cpu_us": round(1e6 * served_cpu),
    }


def _in_python(model: Model, messages: Sequence[str], seconds: float) -> tuple[float, float]:
    """Give the rows a second, and the CPU seconds a row."""
    start, cpu = time.monotonic(), time.process_time()
    states, count, rows = flood.distinct_states(messages, _first_number()), 0, CLIENTS
    while (spent := time.monotonic() - start) < seconds:
        # Each call is as long as the time left allows, and at most as long as all before it.
        rows = max(CLIENTS, int(count * min(1, seconds / spent - 1))) if count else rows
        count += sum(1 for _ in model.decide_many(itertools.islice(states, rows)))
    return count / spent, (time.process_time() - cpu) / count


def _over_http(
    url: str, model: Model, messages: Sequence[str], seconds: float
) -> tuple[float, float]:
    """Give the same for a server. The clients have a process of their own."""
    key = os.environ.get("RLCD_API_KEY") or "none"
    asked = {name: question.to_json() for name, question in model.questions.items()}
    job: dict[str, Any] = {"url": url, "key": key, "clients": CLIENTS, "seconds": seconds}
    job |= {"body": {"questions": asked}, "messages": list(messages), "first": _first_number()}
    cpu = _cpu_seconds(url, key)
    line = [sys.executable, "-I", flood.__file__]
    result = json.loads(subprocess.check_output(line, input=json.dumps(job), text=True))
    if result["statuses"].keys() != {"200"}:
        raise RlcdError(f"Not every request was answered. By status: {result['statuses']}")
    count = result["statuses"]["200"]
    return count / result["seconds"], (_cpu_seconds(url, key) - cpu) / count


def _first_number() -> int:
    """Start the states' numbers where an earlier run is unlikely to have been."""
    return random.randrange(10**6, 9 * 10**6)


def _cpu_seconds(url: str, key: str) -> float:
    """Read the server's CPU time, which it reports only on Linux."""
    headers = {"Authorization": f"Bearer {key}"}
    text = httpx.get(f"{url}/metrics", headers=headers, trust_env=False).text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return sum(each.value for each in samples if each.name == "process_cpu_seconds_total")
