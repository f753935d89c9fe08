"""The arguments of the commands that make and measure models."""

import argparse

from rlcd.cli.arguments.shared import (
    MODEL,
    add_columns,
    add_evidence,
    add_hardware,
    add_remote,
    add_report,
)


def _train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="data, a recipe's file, or a recipe's name"
    )
    parser.add_argument("settings", nargs="*", metavar="key=value", help="settings, or more data")
    add_columns(parser)
    parser.add_argument(
        "--test", metavar="FILE", help="hold out these rows, and train on all others"
    )
    parser.add_argument("--time", metavar="COLUMN", help="hold out the newest rows")
    parser.add_argument("--base", metavar="MODEL", help="the base or trained model to start from")
    parser.add_argument("--out", metavar="DIR", help="default: checkpoints/<the data's name>")
    parser.add_argument("--dry-run", action="store_true", help="check the data and estimate costs")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL}, or a server's URL")
    parser.add_argument("data", metavar="DATA")
    add_columns(parser)
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_report(parser)
    add_remote(parser)
    add_hardware(parser)


def _calibrate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--overwrite", action="store_true", help="replace a model in DIR")
    parser.add_argument(
        "--max-error", help="0.02, or '{team: {fraud: 0.02}}'; default: the model's own"
    )
    parser.add_argument("--costs", help="of wrong answers, as in '{urgent: {no: 10}}'")
    add_columns(parser)
    add_hardware(parser)


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a model, or a server's URL")
    parser.add_argument("new", metavar="NEW", help="likewise")
    parser.add_argument("data", metavar="DATA")
    add_columns(parser)
    parser.add_argument("--skip-trained", action="store_true", help="leave out rows already seen")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_report(parser)
    add_remote(parser)
    add_hardware(parser)


def _audit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL)
    parser.add_argument("data", metavar="DATA")
    add_columns(parser, labels=False)
    parser.add_argument("--rows", type=int, default=100, help="rows to sample (default 100)")
    parser.add_argument("--reworded", metavar="FILE", help="your own rewordings, by question id")
    parser.add_argument("--negated", metavar="FILE", help="your own opposites of nouls, by id")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_hardware(parser)


def _bits(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a trained folder or an untrained base")
    parser.add_argument(
        "--target",
        required=True,
        choices=["cuda", "rocm", "mlx", "cpu", "onnx", "transformers", "gguf"],
        help="a device for rlcd itself, or another runtime",
    )
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--data", metavar="FILE", help="rows to check the export on")
    parser.add_argument("--bits", type=_bits, choices=[4, 8, "fp8"], help="quantise the weights")
    add_evidence(parser)
    parser.add_argument(
        "--accept-drift", action="store_true", help="keep an export that fails its checks"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a model in DIR")


def _bench(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL}, or a shape such as qwen3-4b")
    parser.add_argument("--request", action="append", metavar="NAME", help="a shape or a JSON file")
    parser.add_argument("--repeats", type=int, default=5, help="timed calls of each (default 5)")
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for a shape's text"
    )
    parser.add_argument("--no-baselines", action="store_true", help="time rlcd alone")
    parser.add_argument("--data", metavar="FILE", help="also time predicting this file")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_hardware(parser)


COMMANDS = {
    "train": ("Train and calibrate a model on labelled rows.", _train),
    "evaluate": ("Measure a model or a server on labelled rows.", _evaluate),
    "calibrate": ("Refit calibration and thresholds on new rows, without training.", _calibrate),
    "compare": (
        "Pass (status 0) only if NEW is better than OLD, and loses no automation.",
        _compare,
    ),
    "audit": ("Measure a model's known weak spots on your rows.", _audit),
    "export": ("Write a self-contained, checked copy of a model.", _export),
    "bench": ("Time a model beside transformers' own ways of answering.", _bench),
    "check": ("Check training and answering on this machine's device.", add_hardware),
}
