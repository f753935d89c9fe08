"""The arguments of `rlcd predict`."""

import argparse

from rlcd.cli.arguments.shared import MODEL, add_columns, add_hardware, add_remote

_MOST_AT_ONCE = 64


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=f"{MODEL}, or a server's URL")
    parser.add_argument("data", metavar="DATA")
    add_columns(parser, labels=False)
    parser.add_argument(
        "--out", metavar="FILE", help=".csv, .xlsx, .parquet or .jsonl; default: standard output"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    parser.add_argument(
        "--probabilities", action="store_true", help="give a table a column for every option"
    )
    parser.add_argument("--limit", type=_count, metavar="N", help="answer only the first N rows")
    add_remote(parser)
    parser.add_argument(
        "--concurrency", type=_at_once, metavar="N", help="requests to a URL at once; default 4"
    )
    add_hardware(parser)


def _count(text: str) -> int:
    if not (text.isdecimal() and 0 < len(text.lstrip("0")) < 19):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _at_once(text: str) -> int:
    if (count := _count(text)) > _MOST_AT_ONCE:
        raise argparse.ArgumentTypeError(f"expected at most {_MOST_AT_ONCE}, not {count}")
    return count


COMMANDS = {
    "predict": ("Answer each row of a file, with a model or through a server.", _predict),
}
