"""`rlcd serve`: answer over HTTP until told to stop."""

import os
import signal
import sys
from argparse import Namespace
from contextlib import closing

from rlcd.errors import InputError
from rlcd.progress import say
from rlcd.sampler.loading import load
from rlcd.server.access import Access
from rlcd.server.app import bind, make_server
from rlcd.server.served import Served


def run(args: Namespace) -> None:
    """Load and warm up the model, and only then accept connections."""
    for name, least in (("queue_tokens", 1), ("cache_mb", 0), ("drain_seconds", 0)):
        if (value := getattr(args, name)) is not None and value < least:
            raise InputError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")
    key = args.api_key if args.api_key is not None else os.environ.get("RLCD_API_KEY") or None
    access = Access(key, args.allow_host)
    # uvicorn raises the signal again once it has finished, and an orderly stop is no failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with bind(args.host, args.port, loopback_only=not (key or args.no_api_key)) as listener:
        say(f"Loading {args.model}.")
        model = load(
            args.model,
            device=args.device,
            precision=args.precision,
            cache_bytes=args.cache_mb << 20,
        )
        with closing(Served(model, args.queue_tokens)) as served:
            server = make_server(served, access, args.drain_seconds)
            listener.listen()
            host, port = listener.getsockname()[:2]
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            say(
                f"Serving {served.pinned_name} ({model.scheduler.backend.description}) at {url} "
                f"{'with' if key else 'without'} an API key. Open it for the playground."
            )
            server.run([listener])
