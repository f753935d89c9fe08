"""`rlcd log`: summarise, export or back up a log, draw an audit, add feedback, or delete rows."""

import json
import math
import sys
from argparse import Namespace
from contextlib import closing
from pathlib import Path

from rlcd.data.files import read_rows
from rlcd.data.log import Log, UnknownDecisionError
from rlcd.errors import InputError, at
from rlcd.evaluation.traffic import summarise
from rlcd.evaluation.traffic_tables import tables
from rlcd.model.folder import Folder, is_model
from rlcd.model.hub import locate
from rlcd.progress import say
from rlcd.schema.content import describe
from rlcd.server.names import find_pinned, pinned_name


def run(args: Namespace) -> None:
    with closing(Log(Path(args.file))) as log:
        _ACTIONS[args.action](log, args)


def _summary(log: Log, args: Namespace) -> None:
    if args.last < 1:
        raise InputError(f"--last must be at least 1, not {args.last}.")
    names = _chosen(log, args) or log.names() or [""]
    if len(names) > 1 and (args.json or args.model):
        flag = "--json" if args.json else "--model"
        raise InputError(f"{flag} is for one model. Add --name with one of {_listed(names)}.")
    for name in names:
        print(end="" if name == names[0] else "\n\n")
        _summarise_one(log, name, args)


def _summarise_one(log: Log, served_as: str, args: Namespace) -> None:
    newest = log.newest_model(served_as)
    model = _named(args.model) if args.model else find_pinned(newest, Path(), log.path.parent)
    name = pinned_name(model) if model else None
    figures: dict = {"model": name} | summarise(log, model, args.by, args.last, served_as)
    print(json.dumps(figures, indent=1) if args.json else tables(figures))
    if newest and not model:
        say(f"To see the training data beside these, add --model and the folder of {newest}.")
    elif newest and not any(name in each["models"] for each in figures["periods"]):
        say(f"{name} gave none of these answers. The newest are from {newest}.")


def _chosen(log: Log, args: Namespace) -> list[str]:
    """Give the names that --name asks for."""
    names = log.names()
    if unknown := [name for name in args.name if name not in names]:
        found = f"It has {_listed(names)}" if any(names) else "Its decisions have no names"
        raise InputError(f"{log.path} has no decisions of {_listed(unknown)}. {found}.")
    return list(dict.fromkeys(args.name))


def _listed(names: list[str]) -> str:
    return ", ".join(map(describe, names))


def _named(model: str) -> Folder:
    path, origin = locate(model)
    if not is_model(path):
        raise InputError(f"{model} is an untrained base, and has no training data to show.")
    return Folder.read(path, origin)


def _backup(log: Log, args: Namespace) -> None:
    log.back_up(Path(args.copy))
    say(f"Copied {args.file} to {args.copy}.")


def _export(log: Log, args: Namespace) -> None:
    with closing(log.records(_chosen(log, args))) as records:
        wanted = (each for each in records if args.audit in (None, each["audit"]))
        sys.stdout.writelines(json.dumps(each) + "\n" for each in wanted)


def _audit(log: Log, args: Namespace) -> None:
    args.audit = log.draw_audit(args.rows, _chosen(log, args))
    _export(log, args)
    say(f"Drew audit {args.audit}. A question's feedback counts once all of these rows have some.")


def _feedback(log: Log, args: Namespace) -> None:
    count = 0
    for place, row in read_rows(args.data):
        if told := row.get("feedback"):
            if isinstance(told, dict):  # The log works out for itself what is audited.
                told = {name: _without_mark(each) for name, each in told.items()}
            with at(place):
                try:
                    log.add_feedback(str(row.get("request_id")), told)
                except UnknownDecisionError as error:
                    raise InputError(str(error)) from None
            count += 1
    say(f"Added feedback on {count:,} decisions.")


def _without_mark(report: object) -> object:
    return (
        {k: v for k, v in report.items() if k != "audited"} if isinstance(report, dict) else report
    )


def _delete(log: Log, args: Namespace) -> None:
    if not args.id and args.older_than is None:
        raise InputError("Say what to delete, with --id or --older-than.")
    if not 0 <= (args.older_than or 0) < math.inf:
        raise InputError(f"--older-than takes a number of days from 0, not {args.older_than:g}.")
    say(f"Deleted {log.delete(args.id, args.older_than):,} decisions.")


_ACTIONS = {
    "summary": _summary,
    "backup": _backup,
    "export": _export,
    "audit": _audit,
    "feedback": _feedback,
    "delete": _delete,
}
