"""Time each command, the Python interface and HTTP, beside plain transformers on the same encoder.

    python benchmarks/interfaces.py [NAME...] [--rows 300] [--cpu-time]

It prints a Markdown table. A command's time includes its start. Its baseline is a script that
imports torch and transformers, loads the base and embeds the same rows in batches, as many times as
the command must. Where nothing starts, the baseline is those passes alone. The rows are those of
the sample, numbered if more are needed. Training takes one epoch, with no folds. NAME keeps only
the calls that start with it.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from load import ROOT, Client

BASE = "sentence-transformers/all-MiniLM-L6-v2"
SMALL, TRAINING, CLIENTS = 30, 400, 16
RLCD = sys.executable, "-m", "rlcd"
PLAIN = f"""
import torch
from transformers import AutoModel, AutoTokenizer, logging

from rlcd.model.hub import locate

logging.disable_progress_bar()
path = locate({BASE!r})[0]
tokenizer, encoder = AutoTokenizer.from_pretrained(path), AutoModel.from_pretrained(path)

@torch.inference_mode()
def embed(texts, batch=32):
    texts = sorted(texts, key=len)
    for at in range(0, len(texts), batch):
        encoder(**tokenizer(texts[at : at + batch], padding=True, return_tensors="pt"))
"""
COMMANDS = {  # Each has the passes over its rows that it cannot do without.
    "predict": ("predict model new-{size}.jsonl --out {out}.csv", 1),
    "evaluate": ("evaluate model new-{size}.jsonl", 1),
    "calibrate": ("calibrate model new-{size}.jsonl --out {out}", 1),
    "export": ("export model --target cpu --data new-{size}.jsonl --out {out}", 2),
    "compare": ("compare model model new-{size}.jsonl", 2),
    "suggest": ("suggest bare-{size}.jsonl --rows 10 --model model --out {out}.csv", 1),
    "review": (f"review new-{{size}}.jsonl --base {BASE} --out {{out}}.csv", 1),
    "audit": ("audit model new-{size}.jsonl --rows {tenth}", 1),
}
TRAINING_PASSES = 4  # An epoch counts as three, and one more fits the probe or measures.


class Bench:
    """Times calls in the current folder, and prints each as a row of the table."""

    def __init__(self, names: list[str], large: int, cpu_time: bool) -> None:
        self.names, self.sizes = names, (SMALL, large)
        self.clock = cpu_seconds if cpu_time else time.perf_counter
        self.states: dict[int, list[str]] = {}
        lines = (ROOT / "data/support.jsonl").read_text(encoding="utf-8").splitlines()
        rows = [json.loads(line) for line in lines]
        Path("questions.json").write_bytes((ROOT / "data/questions.json").read_bytes())
        for size in self.sizes:
            write_rows(f"train-{size}.jsonl", rows[:TRAINING], size)
            self.states[size] = write_rows(f"new-{size}.jsonl", rows[TRAINING:], size)
            write_rows(f"bare-{size}.jsonl", [{"state": s} for s in self.states[size]], size)
        self.plain: dict[str, Any] = {}
        exec(PLAIN, self.plain)
        self.plain["embed"](self.states[SMALL])
        self.start = self.seconds(partial(run, sys.executable, "-c", PLAIN))
        self.passes = {
            n: self.seconds(partial(self.plain["embed"], self.states[n])) for n in self.sizes
        }
        self.alone = self.seconds(partial(self.plain["embed"], self.states[SMALL], 1))

    def wants(self, name: str) -> bool:
        return not self.names or name.startswith(tuple(self.names))

    def seconds(self, call: Callable[[], object]) -> float:
        began = self.clock()
        call()
        return self.clock() - began

    def row(self, name: str, rows: int, seconds: float, baseline: float) -> None:
        if self.wants(name):
            cells = name, f"{rows:,}" * bool(rows), f"{seconds:.2f}", f"{baseline:.2f}"
            print(f"| {' | '.join(cells)} | {seconds / baseline:.2f} |", flush=True)

    def command(self, name: str, size: int, words: str, passes: int) -> None:
        seconds = self.seconds(partial(run, *RLCD, *words.split()))
        self.row(name, size, seconds, self.start + passes * self.passes[size])

    def light(self, name: str, rows: int, words: str) -> None:
        """Time a command that needs no model, beside a Python that only imports numpy."""
        calls = (
            partial(run, *RLCD, *words.split()),
            partial(run, sys.executable, "-c", "import numpy"),
        )
        if self.wants(name):
            self.row(name, rows, *map(self.seconds, calls))


def cpu_seconds() -> float:
    """Give the processor time of this process and of its children, ended or not."""
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children()))


def write_rows(name: str, rows: list[dict[str, Any]], count: int) -> list[str]:
    made = [rows[n % len(rows)] for n in range(count)]
    made[len(rows) :] = [
        row | {"state": f"{n} {row['state']}"} for n, row in enumerate(made[len(rows) :])
    ]
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in made), encoding="utf-8")
    return [row["state"] for row in made]


def run(*words: str) -> None:
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode and not (done.returncode == 1 and "compare" in words and done.stdout):
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")


def time_commands(bench: Bench) -> None:
    bench.light("--help", 0, "--help")
    small, large = bench.sizes
    for size, out in [(small, "small")] * bench.wants("train") + [(large, "model")]:
        words = f"train train-{size}.jsonl --base {BASE} --out {out} epochs=1 folds=0"
        bench.command("train", size, words, TRAINING_PASSES)
    for name, (words, passes) in COMMANDS.items():
        for size in bench.sizes if bench.wants(name) else ():
            fields = {"size": size, "out": f"{name}-{size}", "tenth": size // 10}
            bench.command(name, size, words.format(**fields), passes)


def time_python(bench: Bench) -> None:
    import pandas

    import rlcd

    code = "import rlcd; rlcd.load('model').decide('Hello')"
    seconds = bench.seconds(partial(run, sys.executable, "-c", code))
    bench.row("Python: import, load and decide", 1, seconds, bench.start)
    model = rlcd.load("model")
    seconds = bench.seconds(lambda: [*map(model.decide, bench.states[SMALL])])
    bench.row("Python: decide, one by one", SMALL, seconds, bench.alone)
    for size, states in bench.states.items():
        frame = pandas.DataFrame({"state": states})
        calls = {
            "decide_many": lambda states=states: list(model.decide_many(states)),
            "predict": partial(model.predict, frame),
        }
        for name, call in calls.items():
            bench.row(f"Python: {name}", size, bench.seconds(call), bench.passes[size])


@contextmanager
def serving() -> Iterator[str]:
    words = *RLCD, "serve", "model", "--port", "0", "--log", "log.sqlite"
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = next(filter(None, map(re.compile(r" at (http://\S+)").search, server.stderr)))
            yield found[1]
        finally:
            server.terminate()
            server.communicate()


def time_http(bench: Bench) -> None:
    def ask(states: list[str]) -> None:
        with closing(Client(url)) as client:
            for state in states:
                client.fetch("/v1/systemone", json.dumps({"state": state} | asked).encode())

    asked = {"questions": json.loads(Path("questions.json").read_bytes())}
    small, large = bench.sizes
    began = bench.clock()
    with serving() as url, ThreadPoolExecutor(CLIENTS) as pool:
        ask(["Hello"])
        bench.row("HTTP: start and answer", 1, bench.clock() - began, bench.start)
        seconds = bench.seconds(partial(ask, bench.states[small]))
        bench.row("HTTP: one client", small, seconds, bench.alone)
        shares = [bench.states[large][n::CLIENTS] for n in range(CLIENTS)]
        seconds = bench.seconds(lambda: [*pool.map(ask, shares)])
        bench.row(f"HTTP: {CLIENTS} clients", large, seconds, bench.passes[large])
    bench.light("log summary", 1 + small + large, "log summary log.sqlite --model model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rows", type=int, default=300, help="the large input (default 300)")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        bench = Bench(args.names, args.rows, args.cpu_time)
        print("| Call | Rows | Seconds | Baseline | Ratio |\n| --- | --- | --- | --- | --- |")
        time_commands(bench)
        if bench.wants("Python"):
            time_python(bench)
        if bench.wants("HTTP") or bench.wants("log summary"):
            time_http(bench)


if __name__ == "__main__":
    main()
