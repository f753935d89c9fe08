"""Timing a model. Contenders take turns, so that their ratios survive a busy machine."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from rlcd.bench.peers import Answerer
from rlcd.model.heads import CODE_ROWS, Heads, KnownQuestion
from rlcd.sampler.model import Model
from rlcd.schema.examples import Example
from rlcd.schema.questions import Noul, parse_questions

_MANY_LEARNED = 48
_SLOW_SECONDS = 20


def take_turns(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Give the seconds of each call's repeats, after a warm-up. A very slow call is timed once."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(repeats + 1):
        for name, call in calls.items():
            if not seconds[name] or seconds[name][-1] < _SLOW_SECONDS:
                began = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - began)
    return {name: times[1:] or times for name, times in seconds.items()}


def matrix_ceiling(device: torch.device, dtype: torch.dtype) -> float:
    """Give the FLOP/s of a large matrix product."""
    size, count = (8192, 4) if device.type == "cuda" else (2048, 2)
    x = torch.randn(size, size, device=device, dtype=dtype)
    times = take_turns({"": lambda: [x @ x.T for _ in range(count)][-1][0, 0].item()}, 9)[""]
    return count * 2 * size**3 / statistics.median(times)


def time_request(
    model: Model, body: dict[str, Any], peers: Mapping[str, Answerer], repeats: int
) -> dict[str, Any]:
    """Time one request with cold caches, then with its state cached, and then in bulk."""
    state, questions = body["state"], parse_questions(body["questions"])
    request = model.prepare(state, model.plan(questions))

    def warm() -> None:
        model.forget()
        model.decide(state, body["questions"])

    def cold() -> None:
        model.scheduler.cache.clear()
        warm()

    calls = {"cold": cold, "cached state": warm}
    seconds = take_turns(
        calls | {name: partial(peer, body) for name, peer in peers.items()}, repeats
    )
    copies = max(1, 4 * model.scheduler.backend.pack_tokens // request.tree.size)
    bulk = take_turns({"": lambda: list(model.decide_many([state] * copies, questions))}, 1)[""]
    return {
        "tokens": request.tree.size,
        "questions": len(questions),
        "p95_ms": 1000 * float(np.percentile(seconds["cold"], 95)),
        "requests_per_s": copies / bulk[0],
        "median_ms": {name: 1000 * statistics.median(times) for name, times in seconds.items()},
    }


def time_learned(model: Model, state: Any, repeats: int) -> float:
    """Give the time of 48 learned questions over that of one, with random heads."""
    random = np.random.default_rng(0)
    rows = random.normal(0, 0.01, (2 * _MANY_LEARNED, model.heads.weight.shape[1]))
    weight = np.concatenate([model.heads.weight[:CODE_ROWS], rows], dtype=np.float32)
    heads = Heads(weight, np.zeros(len(weight), np.float32))
    known = {
        f"q{n}": KnownQuestion(Noul(f"Is it of kind {n}?"), "learned", CODE_ROWS + 2 * n)
        for n in range(_MANY_LEARNED)
    }
    folder = replace(model.folder, manifest=replace(model.manifest, questions=known))
    learned = Model(folder, model.renderer, heads, model.scheduler)
    asked = [(name, each.question.to_json()) for name, each in known.items()]

    def ask(count: int) -> None:
        learned.scheduler.cache.clear()
        learned.decide(state, dict(asked[:count]))

    seconds = take_turns({"one": partial(ask, 1), "many": partial(ask, _MANY_LEARNED)}, 4 * repeats)
    return statistics.median(seconds["many"]) / statistics.median(seconds["one"])


def time_rows(model: Model, rows: Sequence[Example], flops_per_token: float) -> dict[str, float]:
    """Time answering rows, from their text to their answers."""
    before, began = model.scheduler.tokens_computed, time.perf_counter()
    for each in model.run(model.requests(rows)):
        model.answers(*each)
    seconds, tokens = time.perf_counter() - began, model.scheduler.tokens_computed - before
    return {
        "rows_per_s": len(rows) / seconds,
        "tokens_per_s": tokens / seconds,
        "flops": tokens * flops_per_token / seconds,
    }
