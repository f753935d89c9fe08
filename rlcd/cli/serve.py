"""`rlcd serve`: answer over HTTP until told to stop."""

import os
import signal
import sys
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

from rlcd.data.log import Log
from rlcd.errors import InputError
from rlcd.progress import say
from rlcd.server.access import Access
from rlcd.server.app import bind, make_server, url_of
from rlcd.server.journal import Journal
from rlcd.server.loading import Loader, name_models
from rlcd.server.roster import Roster


def run(args: Namespace) -> None:
    """Load and warm up the models, and only then accept connections."""
    for name, least in (("queue_tokens", 1), ("cache_mb", 0), ("drain_seconds", 0)):
        if (value := getattr(args, name)) is not None and value < least:
            raise InputError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")
    key = args.api_key if args.api_key is not None else os.environ.get("RLCD_API_KEY") or None
    access = Access(key, args.allow_host)
    # uvicorn raises the signal again once it has finished, and an orderly stop is no failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    sources = name_models(args.models)
    anonymous = [*sources.values()] == args.models and len(sources) == 1

    with ExitStack() as stack:
        listener = stack.enter_context(bind(args.host, args.port, not (key or args.no_api_key)))
        journal = None
        if args.log:
            journal = stack.enter_context(closing(Journal(Log(Path(args.log), create=True))))
        cache = args.cache_mb and args.cache_mb << 20
        load = Loader(sources, args.device, args.precision, cache, args.queue_tokens, args.strict)
        roster = stack.enter_context(closing(Roster(sources, load, anonymous)))
        server = make_server(roster, access, args.drain_seconds, journal)
        listener.listen()
        say(
            f"Serving {_described(roster)} at {url_of(listener)} "
            f"{'with' if key else 'without'} an API key. Open it for the playground."
        )
        server.run([listener])


def _described(roster: Roster) -> str:
    return ", ".join(
        f"{each.pinned_name} ({each.model.scheduler.backend.description})"
        + f" as {name}" * (not roster.anonymous)
        for name, each in roster.served.items()
    )
