"""A bounded load test of a running `rlcd serve`, which exits with 1 on any wrong response.

    rlcd serve checkpoints/quickstart --queue-tokens 4096 --cache-mb 0
    python benchmarks/load.py http://127.0.0.1:8000 --model checkpoints/quickstart

It repeats its requests, so a prefix cache would flatter the figures. With `--model`, it also loads
the served model here, and gives 64 clients' rows a second as a ratio to `decide_many`'s, on states
that never repeat. A key comes from $RLCD_API_KEY.
"""

import argparse
import itertools
import json
import os
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parent.parent
MIX = {1: 28, 6: 8, 30: 4}
"""How many of the mixed bodies join this many messages into one state."""


class Client:
    """One connection. http.client is light, and so leaves the cores to the server."""

    def __init__(self, url: str) -> None:
        self._connection = HTTPConnection(urlsplit(url).netloc, timeout=120)
        self._headers = {"Authorization": f"Bearer {os.environ.get('RLCD_API_KEY', '')}"}

    def send(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        self._connection.request("POST" if body else "GET", path, body, self._headers)
        response = self._connection.getresponse()
        return response.status, response.read()

    def fetch(self, path: str, body: bytes | None = None) -> bytes:
        status, reply = self.send(path, body)
        if status != 200:
            sys.exit(f"{path} gave {status}: {reply.decode()}")
        return reply

    def close(self) -> None:
        self._connection.close()


class Case(NamedTuple):
    """A body, with its size and the probabilities that it gets alone."""

    body: bytes
    tokens: int
    expected: list[float]


class Outcome(NamedTuple):
    """A status, which is 0 for a broken connection, and an answer's distance from the expected."""

    status: int
    seconds: float
    drift: float


def probabilities(reply: bytes) -> list[float]:
    answers = json.loads(reply)["answers"].values()
    return [p for a in answers for p in (a.get("probabilities") or {"": a["noul"]}).values()]


def read_messages() -> list[str]:
    lines = (ROOT / "data/support.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["state"] for line in lines]


def make_cases(client: Client) -> tuple[list[Case], list[Case]]:
    """Give short requests with the model's own questions, and requests of mixed sizes."""
    messages = read_messages()
    unseen = json.loads((ROOT / "rlcd/bench/requests/tiny.json").read_bytes())["questions"]
    own = json.loads(client.fetch("/v1/questions")) or unseen
    draw = random.Random(0)

    def case(size: int) -> Case:
        state = "\n".join(draw.sample(messages, size))
        body = json.dumps({"state": state, "questions": own if size == 1 else unseen}).encode()
        reply = client.fetch("/v1/systemone", body)
        return Case(body, json.loads(reply)["usage"]["input_tokens"], probabilities(reply))

    mixed = [case(size) for size, count in MIX.items() for _ in range(count)]
    short = mixed[: MIX[1]]
    draw.shuffle(mixed)
    return short, mixed


def ask(client: Client, case: Case) -> Outcome:
    start = time.monotonic()
    try:
        status, reply = client.send("/v1/systemone", case.body)
    except (OSError, HTTPException):
        client.close()
        status, reply = 0, b""
    pairs = zip(probabilities(reply), case.expected, strict=True) if status == 200 else ()
    drift = max((abs(got - expected) for got, expected in pairs), default=0.0)
    return Outcome(status, time.monotonic() - start, drift)


def watch(url: str, end: float) -> Iterator[tuple[float, float]]:
    """Give the seconds that /health takes and the server's resident MB, twice a second."""
    with closing(Client(url)) as client:
        while (start := time.monotonic()) < end:
            client.fetch("/health")
            seconds = time.monotonic() - start
            families = text_string_to_metric_families(client.fetch("/metrics").decode())
            values = {each.name: each.samples[0].value for each in families if each.samples}
            yield seconds, values.get("process_resident_memory_bytes", 0) / 2**20
            time.sleep(0.5)


def drive(
    url: str, cases: list[Case], clients: int, seconds: float, rate: float | None = None
) -> dict[str, Any]:
    """Send cases in turn: `rate` a second between all clients, or else as fast as they return."""
    start, turns = time.monotonic(), itertools.count()
    end = start + seconds

    def send(_: int) -> list[Outcome]:
        outcomes = []
        with closing(Client(url)) as client:
            for turn in turns:
                due = max(time.monotonic(), start + turn / rate if rate else 0)
                if due >= end:
                    break
                time.sleep(max(0, due - time.monotonic()))
                outcomes.append(ask(client, cases[turn % len(cases)]))
        return outcomes

    with ThreadPoolExecutor(clients) as pool:
        sent = pool.map(send, range(clients))
        health, memory = zip(*watch(url, end), strict=True)
        outcomes = list(itertools.chain.from_iterable(sent))
    waits = sorted(each.seconds for each in outcomes if each.status == 200) or [0.0]
    statuses = Counter(each.status for each in outcomes)
    return {
        "clients": clients,
        "sent_per_s": round(len(outcomes) / seconds, 1),
        "answered_per_s": round(statuses[200] / (time.monotonic() - start), 1),
        "statuses": statuses,
        "median_ms": round(1000 * median(waits)),
        "p99_ms": round(1000 * waits[len(waits) * 99 // 100]),
        "largest_drift": max(each.drift for each in outcomes),
        "slowest_health_ms": round(1000 * max(health)),
        "memory_mb_by_quarter": [round(memory[(len(memory) - 1) * i // 4]) for i in range(5)],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description="Load-test a running rlcd server.")
    parser.add_argument("url", help="such as http://127.0.0.1:8000")
    parser.add_argument("--seconds", type=float, default=15, help="per phase; overload takes 4x")
    parser.add_argument("--tolerance", type=float, default=0.03, help="0.03 in bf16, 1e-4 in fp32")
    parser.add_argument("--model", help="the served model, to compare with `decide_many`")
    args = parser.parse_args()
    if urlsplit(args.url).scheme != "http":
        parser.error("the URL must start with http://")
    with closing(Client(args.url)) as client:
        short, mixed = make_cases(client)
    print(json.dumps({"tokens": sorted(case.tokens for case in mixed)}))
    if args.model:
        import rlcd
        from rlcd.bench.serving import http_ratio

        ratio = http_ratio(rlcd.load(args.model), read_messages(), args.seconds, args.url)
        print(json.dumps({"phase": "ratio"} | ratio), flush=True)
    phases = []

    def phase(name: str, *settings: Any) -> float:
        phases.append(drive(args.url, *settings))
        print(json.dumps({"phase": name} | phases[-1]), flush=True)
        return phases[-1]["answered_per_s"]

    phase("short", short, 1, args.seconds)
    phase("short", short, 16, args.seconds)
    capacity = phase("capacity", mixed, 3, args.seconds)
    phase("overload", mixed, 64, 4 * args.seconds, 10 * capacity)
    right = (
        each["statuses"].keys() <= {200, 529} and each["largest_drift"] <= args.tolerance
        for each in phases
    )
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
