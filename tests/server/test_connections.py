"""Connections that never make a request are closed, and those that do are left alone."""

import json
import resource
import select
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from rlcd.server import connections
from tests.server.support import BODY, PATH, serving

HEALTH = b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
PLAIN = json.dumps(BODY).encode()
SECONDS = 0.3


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(connections, "HEADER_SECONDS", SECONDS)


def connect(server):
    return socket.create_connection(("127.0.0.1", server.client.base_url.port), 30)


def answered(connection, request):
    connection.sendall(request)
    return connection.recv(9999).startswith(b"HTTP/1.1 200")


def test_a_silent_connection_is_closed(server, hasty):
    with connect(server) as connection:
        assert connection.recv(1) == b""


@pytest.mark.parametrize("used", [False, True])
def test_headers_that_trickle_in_gain_no_time(server, hasty, used):
    with connect(server) as connection, suppress(ConnectionError):
        assert not used or answered(connection, HEALTH)
        connection.sendall(b"GET /")
        end = time.monotonic() + 30
        while not select.select([connection], [], [], SECONDS / 10)[0]:
            assert time.monotonic() < end
            connection.sendall(b"a")
        assert connection.recv(1) == b""


@pytest.mark.parametrize("used", [False, True])
def test_headers_without_end_are_refused(server, used):
    with connect(server) as connection, suppress(ConnectionError):
        assert not used or answered(connection, HEALTH)
        connection.sendall(b"GET /health HTTP/1.1\r\nCookie: " + b"a" * connections.HEADER_BYTES)
        assert connection.recv(9999).startswith(b"HTTP/1.1 400")


def test_an_offer_to_upgrade_is_passed_over_and_its_body_is_read(server):
    offer = {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2_settings": "AA"}
    for content in (PLAIN, iter([PLAIN[:9], PLAIN[9:]]), PLAIN):
        assert server.send(content, **offer).status_code == 200


@pytest.mark.parametrize("sent", [b"hello\r\n\r\n", b"CONNECT localhost:1 HTTP/1.1\r\n\r\n"])
def test_what_is_no_request_to_this_server_gets_400(server, sent):
    with connect(server) as connection:
        connection.sendall(sent)
        assert connection.recv(9999).startswith(b"HTTP/1.1 400")


def test_pauses_between_requests_and_within_bodies_are_allowed(server, hasty):
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(PLAIN)}\r\n\r\n"
    with connect(server) as connection:
        assert answered(connection, HEALTH)
        time.sleep(2 * SECONDS)
        connection.sendall(head.encode())
        time.sleep(2 * SECONDS)
        assert answered(connection, PLAIN)


def test_health_answers_beside_more_connections_than_a_shell_allows(model):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < 4096:
        pytest.skip("needs a hard limit of 4,096 open files")
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        server = stack.enter_context(serving(model))
        assert server.client.get("/ready").status_code == 200
        for _ in range(1100):
            stack.enter_context(connect(server))
        assert answered(stack.enter_context(connect(server)), HEALTH)
