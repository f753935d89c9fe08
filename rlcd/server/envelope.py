"""What every request goes through: an id, the access check, errors as JSON, and the metrics."""

import time
import uuid

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rlcd.server.access import Access
from rlcd.server.errors import error_response
from rlcd.server.metrics import Metrics

# Probes carry no key, and the playground must load before it can ask for one. These paths tell
# nothing about the model. Every other path, present or future, is checked.
_OPEN_PATHS = ("/", "/health", "/ready")
_OPEN_PREFIX = "/playground/"
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}


class Envelope:
    """ASGI middleware. Routes find the request's id at `request.state.id`."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app = app
        self._access = access
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 0
        request_id = scope.setdefault("state", {})["id"] = f"req_{uuid.uuid4().hex}"

        async def stamp(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | {"x-typesafe-request-id": request_id})
            await send(message)

        try:
            if scope["path"] not in _OPEN_PATHS and not scope["path"].startswith(_OPEN_PREFIX):
                self._access.check(Headers(scope=scope))
            await self._app(scope, receive, stamp)
        except Exception as error:
            await error_response(error, request_id)(scope, receive, stamp)
        route = scope["route"].path if "route" in scope else "other"
        self._metrics.record(route, status, time.perf_counter() - start)
