"""What every request goes through: an id, the access check, errors as JSON, and the metrics."""

import secrets
import time
from collections.abc import Iterator

from starlette.datastructures import Headers, State
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlcd.server.access import Access
from rlcd.server.errors import error_response

# Probes carry no key, and the playground must load before it can ask for one. These paths tell
# nothing about the model. Every other path, present or future, is checked.
_OPEN_PATHS = ("/", "/health", "/ready")
_OPEN_PREFIX = "/playground/"
_HEADERS = [
    (b"cache-control", b"no-store"),
    (b"content-security-policy", b"default-src 'self'; img-src data:; frame-ancestors 'none'"),
    (b"x-content-type-options", b"nosniff"),
]


class Envelope:
    """The application. Routes find its `state` at `request.app`, and their id in `request.state`.

    A route that knows its model leaves the name at `request.state.model`, for the metrics.
    """

    def __init__(self, router: ASGIApp, access: Access, state: State) -> None:
        self.state = state
        self._router = router
        self._access = access
        self._ids = _request_ids()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status, path = time.perf_counter(), 0, scope["path"]
        scope["app"], about = self, scope["state"]
        about["id"] = request_id = next(self._ids)

        async def stamp(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, value = message["status"], request_id.encode()
                ids = (b"x-typesafe-request-id", value), (b"x-request-id", value)
                message["headers"] = [*message["headers"], *_HEADERS, *ids]
            await send(message)

        try:
            if path not in _OPEN_PATHS and not path.startswith(_OPEN_PREFIX):
                self._access.check(Headers(scope=scope))
            await self._router(scope, receive, stamp)
        except Exception as error:
            await error_response(error, request_id, path)(scope, receive, stamp)
        route = scope["route"].path if "route" in scope else "other"
        seconds = time.perf_counter() - start
        self.state.metrics.record(route, status, about.get("model", ""), seconds)


def _request_ids() -> Iterator[str]:
    """Draw many at once, since each draw is a system call that gives up the interpreter's lock."""
    while True:
        digits = secrets.token_hex(4096)
        yield from (f"req_{digits[n : n + 32]}" for n in range(0, len(digits), 32))
