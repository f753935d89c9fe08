"""The `rlcd` command: its arguments, and errors without tracebacks.

Each command lives in the module of its name, which is imported only when it runs.
"""

import argparse
import atexit
import io
import itertools
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from rlcd import __version__
from rlcd.cli.arguments import labelling, models, predicting, serving
from rlcd.data.columns import UnclearColumnsError
from rlcd.errors import RlcdError
from rlcd.startup import collector_paused

_TARGET = re.compile("(max_error|costs)=")
_COMMANDS = models.COMMANDS | predicting.COMMANDS | serving.COMMANDS | labelling.COMMANDS


def program() -> NoReturn:
    """Run the process's own command, and end without a second of taking torch's modules apart."""
    status = None

    @atexit.register  # The handlers that libraries add later still run, and before this one.
    def leave() -> None:
        if status is not None:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    status = main()
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A summary may quote labels in any script.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if args.command == "train":
        args.settings += rest
    elif args.command == "calibrate" and all(_TARGET.match(word) for word in rest):
        vars(args).update(word.partition("=")[::2] for word in rest)  # As the summary writes them.
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(_masked(rest))}")
    try:
        with collector_paused():
            command = import_module(f"rlcd.cli.{args.command}")
        return command.run(args) or 0
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except UnclearColumnsError as error:
        words = ["rlcd", *_masked(sys.argv[1:] if argv is None else argv)]
        print(f"rlcd {args.command}: {error.completing(words)}", file=sys.stderr)
        return 2
    except (RlcdError, OSError) as error:
        print(f"rlcd {args.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _masked(words: Sequence[str]) -> list[str]:
    """Hide keys and passwords, since an error that repeats the command may end up in a log."""
    shown = []
    for before, word in itertools.pairwise(["", *words]):
        word = "***" if re.fullmatch(r"-[\w-]*key", before) and before != "--no-api-key" else word
        word = re.sub(r"(?s)^(-[\w-]*key=).*", r"\1***", word)
        shown.append(re.sub(r"(?s)^(https?://).*@", r"\1***@", word))
    return shown


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rlcd", description="Turn labelled decisions into a local, calibrated decision model."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (purpose, add_arguments) in _COMMANDS.items():
        add_arguments(
            commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        )
    return parser
