"""Keys, and what keeps other sites' pages from a server without one."""

import pytest

from rlcd.errors import InputError
from rlcd.server.access import Access
from tests.server.support import BODY, KEY, PATH, refusal, serving


def post(server, **headers):
    return server.client.post(PATH, json=BODY, headers=headers)


@pytest.mark.parametrize("value", ["", "Bearer", "Bearer s3cre", f"Basic {KEY}", b"Bearer \xff"])
def test_a_wrong_key_is_refused(keyed, value):
    response = post(keyed, authorization=value)
    assert refusal(response) == (401, "authentication_error")
    assert response.headers["www-authenticate"] == "Bearer"


def test_the_key_is_enough_under_any_name(keyed):
    assert post(keyed, authorization=f"bearer {KEY}", host="rlcd.example").status_code == 200


def test_only_probes_and_the_playgrounds_files_need_no_key(keyed):
    for path in ("/", "/playground/main.js", "/health", "/ready"):
        assert keyed.client.get(path).status_code == 200
    for path in ("/v1/models", "/v1/questions", "/metrics", "/api/v1/systemone"):
        assert keyed.client.get(path).status_code == 401
    assert keyed.client.get("/playground/%2e%2e/access.py").status_code == 404


@pytest.mark.parametrize("key", ["", "two words", "clé", "line\n"])
def test_a_key_that_no_client_could_send_is_refused(key):
    with pytest.raises(InputError, match="API key"):
        Access(key)


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "Bearer anything"},
        {"host": "LOCALHOST:9000"},
        {"host": "[::1]:8000"},
        {"host": "[::1]"},
        {"host": "localhost:9000", "origin": "http://localhost:9000"},
    ],
)
def test_without_a_key_local_callers_are_answered(server, headers):
    assert post(server, **headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://site.example"},
        {"origin": "null"},
        {"host": "localhost:8000", "origin": "http://localhost:3000"},
        {"host": "site.example:8000", "origin": "http://site.example:8000"},
        {"host": "127.0.0.1.site.example"},
        {"host": "localhost.site.example"},
    ],
)
def test_without_a_key_other_sites_are_refused(server, headers):
    assert refusal(post(server, **headers)) == (403, "permission_error")
    assert server.client.get("/v1/questions", headers=headers).status_code == 403


def test_an_allowed_name_is_answered(model):
    with serving(model, Access(hosts=["Rlcd.Example"])) as running:
        assert post(running, host="rlcd.example:8000").status_code == 200
        assert post(running, host="other.example:8000").status_code == 403
