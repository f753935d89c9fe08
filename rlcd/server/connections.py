"""Connections: room for many, an end to those that make no request, and no work for the gone."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from starlette.requests import ClientDisconnect
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS = 10
HEADER_BYTES = 2**16
_OPEN_FILES = 10_240  # The most that every macOS allows.

T = TypeVar("T")


class Connection(HttpToolsProtocol):
    """uvicorn's, with limits on headers. Routes find it at `request.state.connection`.

    uvicorn takes headers of any size, and any byte stops its one clock for good.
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
        super().data_received(data)
        if self._without_progress > HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")
        elif self.cycle is None or self.cycle.response_complete:
            self._await_headers()
        else:
            self._stop_waiting()

    def on_headers_complete(self) -> None:
        self._without_progress = 0
        self.scope["state"]["connection"] = self
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._without_progress = 0
        super().on_body(body)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        if self._awaited:
            self._awaited.cancel()
        super().connection_lost(exc)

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
