"""The flags that several commands take."""

import argparse

MODEL = "a trained folder, an export, a Hub name or an untrained base"


def add_hardware(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N, rocm, mps or mlx")
    parser.add_argument("--precision", default="auto", choices=["auto", "bf16", "fp16", "fp32"])


def add_columns(parser: argparse.ArgumentParser, labels: bool = True) -> None:
    each: dict = {"action": "append", "default": [], "metavar": "COLUMN"}
    if labels:
        parser.add_argument("--label", help="a column of labels; repeat for more", **each)
        parser.add_argument("--tags", help="a column with any number of labels in a cell", **each)
        parser.add_argument(
            "--complete-feedback", action="store_true", help="every decision in DATA got feedback"
        )
        add_evidence(parser)
    parser.add_argument("--state", help="a column that the model reads; repeat for more", **each)
    parser.add_argument("--questions", metavar="FILE", help="a JSON object of questions by id")


def add_evidence(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--group", metavar="COLUMN", help="rows that share it count as one")
    parser.add_argument(
        "--unseen", action="store_true", help="an export or a server has seen none of these rows"
    )


def add_report(parser: argparse.ArgumentParser) -> None:
    page = parser.add_mutually_exclusive_group()
    page.add_argument("--report", default="report.html", metavar="FILE", help="default %(default)s")
    page.add_argument(
        "--no-report", dest="report", action="store_const", const=None, help="write no page"
    )


def add_remote(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--api-key", metavar="KEY", help="for a URL; default: $RLCD_REMOTE_KEY")
    parser.add_argument(
        "--remote-model", metavar="NAME", help="for a URL; default: jev-latest, or gpt-6-luna"
    )
