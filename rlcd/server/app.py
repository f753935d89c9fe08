"""The application, and the uvicorn server that runs it."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn
from starlette.datastructures import State
from starlette.routing import Router

from rlcd.errors import InputError
from rlcd.server import loop, page, routes
from rlcd.server.access import Access
from rlcd.server.body import Intake
from rlcd.server.connections import Connection, allow_many_connections
from rlcd.server.envelope import Envelope
from rlcd.server.journal import Journal
from rlcd.server.metrics import Metrics
from rlcd.server.roster import Roster

# Longer than load balancers keep an idle connection, so they never reuse one that is closing.
_KEEP_ALIVE_SECONDS = 75


def make_app(
    roster: Roster, access: Access, journal: Journal | None, stopping: Callable[[], bool]
) -> Envelope:
    """Make the application. It is not ready once `stopping`."""
    state = State({"roster": roster, "reloading": False, "journal": journal, "stopping": stopping})
    state.intake, state.metrics = Intake(), Metrics(roster)
    router = Router([*routes.ROUTES, *loop.ROUTES, *page.ROUTES], redirect_slashes=False)
    return Envelope(router, access, state)


def make_server(
    roster: Roster, access: Access, drain_seconds: int = 0, journal: Journal | None = None
) -> uvicorn.Server:
    """Make a server that, told to stop, answers for `drain_seconds` more and then finishes up."""
    allow_many_connections()
    config = uvicorn.Config(
        make_app(roster, access, journal, lambda: server.should_exit),
        http=Connection,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,  # A careless client can put a state in a URL.
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=drain_seconds,
    )
    server: uvicorn.Server = uvicorn.Server(config)
    return server


@contextmanager
def in_background(server: uvicorn.Server) -> Iterator[str]:
    """Run a server in a thread, on a free loopback port, and give its URL."""
    with bind("127.0.0.1", 0, True) as listener:
        listener.listen()
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def url_of(listener: socket.socket) -> str:
    """Give the URL at which a socket listens."""
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def bind(host: str, port: int, loopback_only: bool) -> socket.socket:
    """Take an address without listening yet, so a bad one fails before a model loads."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        if loopback_only and not ip_address(address[0]).is_loopback:
            raise InputError(
                f"Other machines could reach {host}. Set RLCD_API_KEY, or add --no-api-key "
                "to let anyone who can reach it call the model."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address[0], port, *address[2:]))
    except (OSError, OverflowError, UnicodeError) as error:
        message = f"Cannot listen on {host!r}, port {port}: {error}. Change --host or --port."
        raise InputError(message) from None
    return listener
