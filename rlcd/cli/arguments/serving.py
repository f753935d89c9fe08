"""The arguments of `rlcd serve` and `rlcd log`."""

import argparse

from rlcd.cli.arguments.shared import (
    MODEL,
    add_hardware,
)


def _serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", metavar="[NAME=]MODEL", nargs="+", help=f"{MODEL}; the first is the default"
    )
    parser.add_argument("--host", default="127.0.0.1", help="beyond loopback, a key is needed")
    parser.add_argument("--port", type=int, default=8000, help="default 8000; 0 takes a free one")
    parser.add_argument("--log", metavar="FILE", help="keep decisions and feedback in this file")
    parser.add_argument("--strict", action="store_true", help="refuse any but trained questions")
    key = parser.add_mutually_exclusive_group()
    key.add_argument("--api-key", metavar="KEY", help="default: $RLCD_API_KEY, which is safer")
    key.add_argument("--no-api-key", action="store_true", help="allow any address without a key")
    each: dict = {"action": "append", "default": [], "metavar": "NAME"}
    parser.add_argument("--allow-host", help="a name that a keyless server answers to", **each)
    number: dict = {"type": int, "metavar": "N"}
    parser.add_argument("--queue-tokens", help="tokens that may wait for a model", **number)
    parser.add_argument("--cache-mb", help="prefix cache; default: to suit the device", **number)
    parser.add_argument("--drain-seconds", default=0, help="serve on after SIGTERM", **number)
    add_hardware(parser)


def _log(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, purpose: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=purpose, description=purpose)
        added.add_argument("file", metavar="FILE", help="the decision log")
        return added

    summary = action("summary", "Show each question's answers over time, beside its training data.")
    summary.add_argument("--model", help="the model that answered, unless it is found nearby")
    summary.add_argument(
        "--by",
        choices=["hour", "day", "week", "month"],
        help="default: the shortest that shows all",
    )
    summary.add_argument("--last", type=int, default=7, metavar="N", help="periods (default 7)")
    summary.add_argument("--json", action="store_true", help="print every figure as JSON")
    export = action("export", "Print the decisions and their feedback as JSON Lines.")
    export.add_argument("--audit", type=int, metavar="N", help="only those of this audit")
    audit = action("audit", "Draw a random sample to review, and print it as JSON Lines.")
    audit.add_argument("--rows", type=int, default=500, help="default 500")
    feedback = action("feedback", "Add the feedback of records that have a request_id.")
    feedback.add_argument("data", metavar="DATA")
    for each in (summary, export, audit):
        each.add_argument("--name", action="append", default=[], help="a served model; repeatable")
    backup = action("backup", "Copy the log whole, also while a server writes to it.")
    backup.add_argument("copy", metavar="COPY", help="a new file")
    delete = action("delete", "Erase decisions and their feedback.")
    delete.add_argument("--id", action="append", default=[], help="a request id; repeat for more")
    delete.add_argument("--older-than", type=float, metavar="DAYS")


COMMANDS = {
    "serve": ("Serve models over System One and OpenAI's decisions protocol.", _serve),
    "log": ("Summarise, export, audit, back up or prune a decision log.", _log),
}
