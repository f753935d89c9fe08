"""Encodings, limits on size, and bodies that are not what they should be."""

import copy
import gzip
import json
import math
import random
import socket
from functools import reduce
from operator import getitem

import pytest
import zstandard

from rlcd.server import body as intake
from rlcd.server.body import MAX_BODY_BYTES
from tests.server.support import BODY, PATH, PATIENCE, places, refusal, wait_until

PLAIN = json.dumps(BODY).encode()
WORDS = ["type", "noul", "choice", "score", "box", "true", "criteria", "\ud800", "\0", " ", ""]
SCALARS = [None, True, False, 0, -1, 2**70, 0.5, 1e308, math.nan, -math.inf]
ENCODERS = {
    "identity": bytes,
    "zstd": zstandard.compress,
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
}


def zstd_stream(data, window_log):
    """Compress as a stream does, without the size in the header."""
    parameters = zstandard.ZstdCompressionParameters(window_log=window_log)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


@pytest.mark.parametrize(
    ("encoding", "content"),
    [
        ("zstd", zstandard.compress(PLAIN)),
        ("ZSTD", zstd_stream(PLAIN, 23)),
        ("zstd", zstandard.compress(PLAIN[:50]) + zstandard.compress(PLAIN[50:])),
        ("gzip", gzip.compress(PLAIN)),
        ("x-gzip", gzip.compress(PLAIN)),
        ("identity", b"\xef\xbb\xbf" + PLAIN),
    ],
    ids=["zstd", "zstd-stream", "zstd-frames", "gzip", "x-gzip", "byte-order-mark"],
)
def test_an_encoded_body_gets_the_same_answer(server, encoding, content):
    assert server.send(content, content_encoding=encoding).json() == server.send(PLAIN).json()


@pytest.mark.parametrize(
    ("encoding", "content", "expected"),
    [
        ("br", PLAIN, (415, "unsupported_encoding")),
        ("gzip, zstd", PLAIN, (415, "unsupported_encoding")),
        ("zstd", PLAIN, (422, "body")),
        ("zstd", zstd_stream(PLAIN, 24), (422, "body")),
        ("gzip", PLAIN, (422, "body")),
        ("gzip", gzip.compress(PLAIN)[:-4], (422, "body")),
        ("identity", b"", (422, "body")),
        ("identity", b"[]", (422, "body")),
        ("identity", PLAIN.decode().encode("utf-16"), (422, "body")),
        ("identity", b'{"ignored": NaN, ' + PLAIN[1:], (422, "body")),
        ("identity", b'{"state": [%s]}' % (b"9" * 641), (422, "body")),
        ("identity", PLAIN[:-1] + b', "state": [1e999]}', (422, "body.state")),
        ("identity", b'{"state": ' + b"[" * 100_000, (400, "api_usage_error")),
        ("identity", b'{"state": [%s0]}' % (b"0," * 600_000), (400, "max_tokens_exceeded")),
    ],
    ids=lambda value: f"{len(value)}-bytes" if isinstance(value, bytes) else None,
)
def test_an_unreadable_body_is_refused(server, encoding, content, expected):
    assert refusal(server.send(content, content_encoding=encoding)) == expected


def test_nesting_near_the_interpreters_limit_is_refused_like_any_other(server):
    for levels in range(950, 1005):
        deep = b"[" * levels + b"]" * levels
        content = b'{"state": "", "questions": {"q": {"type": "noul", "instructions": %s}}}' % deep
        assert refusal(server.send(content)) == (400, "api_usage_error")


def test_images_are_refused(server):
    response = server.client.post(PATH, files={"photo": b"\x89PNG"})
    assert refusal(response) == (400, "api_usage_error")


@pytest.mark.parametrize("encoding", ENCODERS)
def test_the_size_limit_is_exact_and_applies_after_decompression(server, encoding):
    def send(size):
        return server.send(ENCODERS[encoding](PLAIN.ljust(size)), content_encoding=encoding)

    assert send(MAX_BODY_BYTES).status_code == 200
    assert refusal(send(MAX_BODY_BYTES + 1)) == (413, "request_too_large")


def test_a_chunked_body_has_the_same_limit(server):
    assert refusal(server.send(b" " * 2**20 for _ in range(33))) == (413, "request_too_large")


def stalled_upload(server):
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port), PATIENCE)
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"
    connection.sendall(head.encode() + b" " * 900)
    return connection


def test_uploads_share_a_budget_and_give_it_back(server, monkeypatch):
    monkeypatch.setattr(intake, "MAX_HELD_BYTES", 1000)
    monkeypatch.setattr(intake, "SMALL_BODY_BYTES", 100)
    with stalled_upload(server):
        wait_until(lambda: server.app.state.intake.held == 900)
        assert refusal(server.post()) == (529, "overloaded_error")
    wait_until(lambda: server.app.state.intake.held == 0)
    assert server.post().status_code == 200


def test_stalled_uploads_leave_room_for_small_bodies(server, monkeypatch):
    monkeypatch.setattr(intake, "MAX_HELD_BYTES", 900)
    with stalled_upload(server):
        wait_until(lambda: server.app.state.intake.held == 900)
        assert server.post().status_code == 200
        assert server.send(iter([PLAIN])).status_code == 200
        large = PLAIN.ljust(2**20 + 1)
        assert refusal(server.send(large)) == (529, "overloaded_error")
        assert refusal(server.send(iter([large]))) == (529, "overloaded_error")
    wait_until(lambda: server.app.state.intake.held == 0)


def test_a_stalled_upload_is_ended(server, monkeypatch):
    monkeypatch.setattr(intake, "UPLOAD_SECONDS", 0.05)
    with stalled_upload(server) as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")


def any_json(draw, depth=2):
    kind = draw.randrange(4) if depth else 0
    if kind < 2:
        return draw.choice(WORDS if kind else SCALARS)
    items = [any_json(draw, depth - 1) for _ in range(draw.randrange(4))]
    return items if kind == 2 else {draw.choice(WORDS): item for item in items}


def splice(draw, data):
    place = draw.randrange(len(data))
    return data[:place] + draw.randbytes(draw.randrange(4)) + data[place + draw.randrange(20) :]


def malformed(draw):
    """Give an encoding and a body, with wrong fields or damage before or after compression."""
    body, encoding = copy.deepcopy(BODY), draw.choice(list(ENCODERS))
    for _ in range(draw.randint(1, 3)):
        *path, last = draw.choice(list(places(body))[1:])
        parent = reduce(getitem, path, body)
        parent[last] = any_json(draw)
        if draw.random() < 0.2:
            del parent[last]
    content, stage = json.dumps(body).encode(), draw.randrange(5)
    content = ENCODERS[encoding](splice(draw, content) if stage == 0 else content)
    return encoding, splice(draw, content) if stage == 1 else content


def test_no_malformed_body_gets_a_5xx_or_hangs(server):
    draw, refused = random.Random(0), set()
    for _ in range(4000):
        encoding, content = malformed(draw)
        response = server.send(content, content_encoding=encoding)
        if response.status_code != 200:  # Some changes leave a body valid.
            assert refusal(response)[0] in (400, 422), (encoding, content)
            refused.add(content)
        if len(refused) == 2000:
            break
    assert len(refused) == 2000
