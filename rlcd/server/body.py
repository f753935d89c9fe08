"""Request bodies: received, decompressed and parsed within limits of size, time and memory."""

import asyncio
import json
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

import zstandard
from starlette.datastructures import Headers
from starlette.requests import Request

from rlcd.errors import InputError, TooLongError, UnsupportedError
from rlcd.sampler.batcher import OverloadedError
from rlcd.schema.content import MAX_DEPTH, describe
from rlcd.server.errors import RefusedError

MAX_BODY_BYTES = 32 * 2**20
MAX_HELD_BYTES = 8 * MAX_BODY_BYTES
# Small bodies have room beyond that, so that a few stalled uploads cannot shut everyone out.
SMALL_BODY_BYTES = 2**20
_RESERVED_BYTES = 64 * SMALL_BODY_BYTES
UPLOAD_SECONDS = 60
# Up to this size, handing a body to another thread costs about as much as reading it.
_QUICK_BYTES = 2**14
_ZSTD_WINDOW = 8 * 2**20
# Parsing holds the interpreter's lock, and turns 32 MiB of "[]," into 700 MB of lists. This many
# values are several times what the token limit allows.
_MAX_VALUES = 500_000
_MAX_DIGITS = 640  # Reading and printing an integer take time in the square of its length.

T = TypeVar("T")
Decoder = Callable[[bytearray], bytes | bytearray]


class Intake:
    """Reads bodies. However many clients send, few bodies are expanded and few bytes wait."""

    def __init__(self) -> None:
        self.held = 0
        self._handed_over = 0
        self._workers = ThreadPoolExecutor(2, "rlcd-intake")

    async def read(self, request: Request, use: Callable[[dict[str, Any]], T]) -> T:
        """Give `use` of the request's JSON object. Large ones are read off the event loop."""
        decode = _decoder(request.headers)
        declared = int(request.headers.get("content-length", 0))
        _check_size(declared)
        data = bytearray()
        try:
            await self._receive(request, data, declared)
            # A worker may hold the tokenizer for long, and the event loop must not wait for that.
            if decode is _as_it_is and len(data) <= _QUICK_BYTES and not self._handed_over:
                return use(_parse(data))
            return await self._hand_over(lambda: use(_parse(decode(data))))
        except RecursionError:
            raise UnsupportedError(f"The body is nested over {MAX_DEPTH} levels deep.") from None
        finally:
            self.held -= len(data)
            data.clear()  # A traceback would keep it until the next garbage collection.

    async def _hand_over(self, work: Callable[[], T]) -> T:
        self._handed_over += 1
        try:
            return await asyncio.wrap_future(self._workers.submit(work))
        finally:
            self._handed_over -= 1

    async def _receive(self, request: Request, data: bytearray, declared: int) -> None:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.stream():
                    size = max(declared, len(data) + len(chunk))
                    _check_size(size)
                    room = MAX_HELD_BYTES + (_RESERVED_BYTES if size <= SMALL_BODY_BYTES else 0)
                    if chunk and self.held + len(chunk) > room:
                        raise OverloadedError("Too many large bodies are arriving. Try again.")
                    data += chunk
                    self.held += len(chunk)
        except TimeoutError:
            message = f"The body did not arrive within {UPLOAD_SECONDS} seconds."
            raise RefusedError(408, "request_timeout", message) from None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        message = f"A body may hold {MAX_BODY_BYTES >> 20} MiB, before and after decompression."
        raise RefusedError(413, "request_too_large", message)


def _decoder(headers: Headers) -> Decoder:
    if headers.get("content-type", "").lower().startswith("multipart/"):
        raise UnsupportedError("Multipart bodies carry images, which rlcd does not read.")
    name = ", ".join(headers.getlist("content-encoding")).lower() or "identity"
    if name not in _DECODERS:
        message = f"Content-Encoding {describe(name)} is not one of {', '.join(_DECODERS)}."
        raise RefusedError(415, "unsupported_encoding", message)
    return _DECODERS[name]


def _as_it_is(data: bytearray) -> bytearray:
    return data


def _gunzip(data: bytearray) -> bytes:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        plain = stream.decompress(data, MAX_BODY_BYTES + 1)
    except zlib.error as error:
        raise InputError(f"not valid gzip: {error}") from None
    _check_size(len(plain))
    if not stream.eof or stream.unused_data:
        raise InputError("expected exactly one whole gzip stream")
    return plain


def _unzstd(data: bytearray) -> bytes:
    decompressor = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW)
    try:
        with decompressor.stream_reader(bytes(data), read_across_frames=True) as stream:
            plain = stream.read(MAX_BODY_BYTES + 1)
    except zstandard.ZstdError as error:
        raise InputError(f"not zstd with a window of at most 8 MiB: {error}") from None
    _check_size(len(plain))
    return plain


_DECODERS: dict[str, Decoder] = {
    "identity": _as_it_is,
    "zstd": _unzstd,
    "gzip": _gunzip,
    "x-gzip": _gunzip,
}


def _parse(data: bytes | bytearray) -> dict[str, Any]:
    if data.count(b",") > _MAX_VALUES:
        raise TooLongError("The body holds far more than the token limit allows. Split it.")
    if data.count(b"[") + data.count(b"{") > _MAX_VALUES:
        raise UnsupportedError(f"The body nests more than {_MAX_VALUES:,} objects and arrays.")
    try:
        body = _JSON.decode(data.decode().removeprefix("\ufeff"))
    except ValueError as error:
        raise InputError(f"not JSON in UTF-8: {error}", kind="json_invalid") from None
    if not isinstance(body, dict):
        raise InputError(f"expected a JSON object, not {describe(body)}")
    return body


def _integer(digits: str) -> int:
    if len(digits) > _MAX_DIGITS:
        raise ValueError(f"an integer has over {_MAX_DIGITS} digits; send it as a string")
    return int(digits)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_JSON = json.JSONDecoder(parse_int=_integer, parse_constant=_refuse_constant)
