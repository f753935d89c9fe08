"""`rlcd bench`: latency and throughput per request shape, beside baselines."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

import rlcd.bench
from rlcd.api.rows import Source, read_examples
from rlcd.backbones.causal.families import read_config
from rlcd.backbones.causal.shapes import SHAPES, layer_parameters, random_model, shape_config
from rlcd.backbones.causal.weights import load_weights, merge
from rlcd.backbones.device import DTYPES, choose_device, choose_precision
from rlcd.backbones.files import load_tokenizer, weights_folder
from rlcd.backbones.registry import backbone_of, open_model
from rlcd.bench import peers, timing
from rlcd.bench.random_weights import load_random
from rlcd.errors import InputError, TooLongError, at
from rlcd.progress import say
from rlcd.sampler.loading import load_folder
from rlcd.sampler.model import Model
from rlcd.schema.questions import parse_questions

_REQUESTS = Path(rlcd.bench.__file__).with_name("requests")
_SHAPES = ("tiny", "mail", "table", "judge", "browser", "compaction")


def run(args: Namespace) -> None:
    if args.repeats < 1:
        raise InputError("--repeats must be at least 1.")
    bodies = {Path(name).stem: _read_request(name) for name in args.request or _SHAPES}
    device = choose_device("auto" if args.device == "mlx" else args.device)
    precision = choose_precision(device, args.precision)
    model, flops, baselines = _contenders(args, device, precision)
    model.warm_up()
    ceiling = timing.matrix_ceiling(device, DTYPES[precision])
    figures: dict[str, Any] = {
        "model": model.name,
        "backend": model.scheduler.backend.description,
        "ceiling_gflops": ceiling / 1e9,
        "requests": {},
    }
    for name, body in bodies.items():
        say(f"Timing {name}")
        try:
            model.prepare(body["state"], model.plan(parse_questions(body["questions"])))
        except TooLongError as error:
            say(f"Left out {name}: {error}")
            continue
        figures["requests"][name] = timing.time_request(model, body, baselines, args.repeats)
    short = _read_request("tiny")["state"]
    figures["learned_48_over_1"] = timing.time_learned(model, short, args.repeats)
    if args.data:
        rows = list(read_examples(Source(args.data), model.manifest, labelled=False))
        figures["data"] = timing.time_rows(model, rows, flops)
    print(json.dumps(figures, indent=1) if args.json else _table(figures))


def _read_request(name: str) -> dict[str, Any]:
    with at(name):
        try:
            body = json.loads(
                (_REQUESTS / f"{name}.json" if name in _SHAPES else Path(name)).read_bytes()
            )
            return {"state": body["state"], "questions": body["questions"]}
        except (OSError, ValueError, KeyError, TypeError) as error:
            shapes = ", ".join(_SHAPES)
            raise InputError(
                f"expected one of {shapes}, or a request's file ({error!r})."
            ) from None


def _contenders(
    args: Namespace, device: torch.device, precision: str
) -> tuple[Model, float, dict[str, peers.Answerer]]:
    """Give our model, its operations for a token, and the baselines on the same weights."""
    dtype, plain = DTYPES[precision], None
    if args.model in SHAPES:
        config, source = shape_config(args.model), args.tokenizer
        model = load_random(args.model, config, load_tokenizer(source), device, precision)
        if not args.no_baselines:
            plain = random_model(config, dtype, device)
    else:
        folder = open_model(args.model)
        model = load_folder(folder, args.device, args.precision, cache_bytes=None)
        if folder.manifest.backbone != "causal":
            say("The baselines take a causal model, so there are none.")
            return model, backbone_of(folder).costs().flops_per_token(0), {}
        source = weights_folder(folder)
        config = read_config(source)
        if folder.manifest.bits or folder.manifest.weights == "mlx":
            say("transformers cannot read this export's weights, so there are no baselines.")
        elif not args.no_baselines:
            plain = merge(load_weights(folder, dtype, device)[0])
    # The last layer's final products run only where answers are read, so they do not count.
    flops = 2 * layer_parameters(config)[1] * (1 - 1 / config.num_hidden_layers)
    if plain is None:
        return model, flops, {}
    baselines = {"prefix cache": peers.prefix_cache(plain, model.renderer)}
    if pipeline := peers.decision_pipeline(plain, load_tokenizer(source)):
        baselines["pipeline"] = pipeline
    return model, flops, baselines


def _table(figures: dict[str, Any]) -> str:
    lines = [
        f"{figures['model']} on {figures['backend']}",
        f"Matrix-multiply ceiling: {figures['ceiling_gflops']:,.0f} GFLOP/s",
        "",
    ]
    for number, (name, each) in enumerate(figures["requests"].items()):
        medians = dict(each["median_ms"])
        cold = medians.pop("cold")
        cells = {
            "tokens": f"{each['tokens']:,}",
            "median ms": f"{cold:,.1f}",
            "p95 ms": f"{each['p95_ms']:,.1f}",
            "requests/s": f"{each['requests_per_s']:,.1f}",
        }
        others = {key: f"{ms:,.1f} ({ms / cold:.2f}x)" for key, ms in medians.items()}
        for title, texts in (("", dict.fromkeys(cells | others)), (name, cells | others))[
            bool(number) :
        ]:
            row = (f"{text or key:>{11 if key in cells else 20}}" for key, text in texts.items())
            lines.append(f"{title:<11}{''.join(row)}")
    lines += [
        "",
        f"48 learned questions take {figures['learned_48_over_1']:.2f} times as long as one.",
    ]
    if data := figures.get("data"):
        lines.append(
            f"The file: {data['rows_per_s']:,.0f} rows/s, {data['tokens_per_s']:,.0f} tokens/s, "
            f"{data['flops'] / 1e9 / figures['ceiling_gflops']:.0%} of the ceiling."
        )
    return "\n".join(lines)
