"""Connections: room for many, an end to those that make no request, and no work for the gone."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS = 10
HEADER_BYTES = 2**16
_OPEN_FILES = 10_240  # The most that every macOS allows.

T = TypeVar("T")


class Connection(HttpToolsProtocol):
    """uvicorn's, with limits on headers. Routes find it at `request.state.connection`.

    uvicorn takes headers of any size, and any byte stops its one clock for good. It also loses the
    body of a request that offers to upgrade to HTTP/2, as Java's client does by default.
    """

    _timer: asyncio.TimerHandle | None = None
    _awaited: asyncio.Future | None = None
    _without_progress = 0  # Bytes since headers last ended, or a piece of a body came.

    async def wait_for(self, work: Future[T]) -> T:
        """Wait for the present request's result, and cancel the work if the client goes first."""
        self._awaited = result = asyncio.wrap_future(work, loop=self.loop)
        if self.transport.is_closing():
            result.cancel()
        else:
            self.flow.resume_reading()  # A large body pauses it, which would hide a disconnect.
        try:
            return await result
        except asyncio.CancelledError:
            if self.transport.is_closing():
                raise ClientDisconnect from None
            raise
        finally:
            self._awaited = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers()

    def data_received(self, data: bytes) -> None:
        self._without_progress += len(data)
        self._unset_keepalive_if_required()
        if not self._parse(data):
            self.send_400_response("Invalid HTTP request received.")
        elif self._without_progress > HEADER_BYTES:
            self.send_400_response("The headers are too large.")
        elif self.cycle is None or self.cycle.response_complete:
            self._await_headers()
        else:
            self._stop_waiting()

    def on_headers_complete(self) -> None:
        self._without_progress = 0
        self.scope["state"]["connection"] = self
        if not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._without_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        if self._awaited:
            self._awaited.cancel()
        super().connection_lost(exc)

    def _parse(self, data: bytes) -> bool:
        """Say whether the bytes are HTTP. An offer to upgrade is cut out, and read past."""
        while True:
            try:
                self.parser.feed_data(data)
                return True
            except HttpParserError:
                return False
            except HttpParserUpgrade as offer:
                method, version = self.parser.get_method(), self.parser.get_http_version().encode()
                kept = [b"%s: %s" % each for each in self.headers if each[0] != b"upgrade"]
                if method == b"CONNECT" or len(kept) == len(self.headers):
                    return False
                line = b"%s %s HTTP/%s" % (method, self.url, version)
                data = b"\r\n".join([line, *kept, b"", data[offer.args[0] :]])
                self.parser = HttpRequestParser(self)

    def _await_headers(self) -> None:
        self._timer = self._timer or self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None


def allow_many_connections() -> None:
    """Raise this process's limit on open files, which shells and systemd leave at 1,024 or less."""
    with suppress(ImportError, ValueError, OSError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
