"""Who may call: holders of the key, or without one, anything but a page on another site."""

import hmac
import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address

from starlette.datastructures import Headers

from rlcd.errors import InputError
from rlcd.schema.content import describe
from rlcd.server.errors import RefusedError


class Access:
    """A server's key, or else the host names besides localhost that it answers to."""

    def __init__(self, key: str | None = None, hosts: Iterable[str] = ()) -> None:
        if key is not None and not re.fullmatch(r"[!-~]+", key):
            raise InputError("The API key must be ASCII without spaces, and not empty.")
        self.key = key
        self._hosts = {"localhost", *map(_host_name, hosts)}

    def check(self, headers: Headers) -> None:
        """Refuse a request that may not call this server."""
        if self.key:
            _check_key(headers, self.key)
        else:
            self._check_site(headers)

    def _check_site(self, headers: Headers) -> None:
        host = headers.get("host", "localhost").lower()
        name = _host_name(host)
        # A site can point its own name at this machine, which makes its calls same-origin.
        # It cannot do that with an address.
        if name not in self._hosts and not _is_address(name):
            message = (
                f"Without an API key, this server does not answer to the name {describe(name)}. "
                "Start it with a key, or with --allow-host and that name."
            )
            raise RefusedError(403, "permission_error", message)
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            message = "Pages on other sites may not call a server that has no API key."
            raise RefusedError(403, "permission_error", message)


def _check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
        message = "The API key is missing or wrong. Send the header Authorization: Bearer KEY."
        raise RefusedError(401, "authentication_error", message)


def _host_name(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower()).strip("[]")


@lru_cache(16)
def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
