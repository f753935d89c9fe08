"""The protocol's two shapes of error, and which exception gets which."""

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from rlcd.data.log import LogError, UnknownDecisionError
from rlcd.errors import InputError, ModelError, RlcdError, TooLongError, UnsupportedError
from rlcd.sampler.batcher import OverloadedError

_log = logging.getLogger("uvicorn.error")


class Json(JSONResponse):
    """JSON in ASCII, since a name sent back may hold half a surrogate pair, which UTF-8 cannot."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


class RefusedError(RlcdError):
    """A request refused for how it was sent, and not for what it asks."""

    def __init__(self, status: int, error_type: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.error_type = error_type


def error_response(error: Exception, request_id: str) -> Json:
    """Give the response for any exception, and log those that are the server's own fault."""
    match error:
        case TooLongError():
            return _error(400, "max_tokens_exceeded", str(error))
        case UnsupportedError():
            return _error(400, "api_usage_error", str(error))
        case InputError():
            detail = {"loc": ["body", *error.loc], "msg": error.message, "type": error.kind}
            return Json({"detail": [detail]}, 422)
        case RefusedError():
            challenge = {"www-authenticate": "Bearer"} if error.status == 401 else None
            return _error(error.status, error.error_type, str(error), challenge)
        case UnknownDecisionError():
            return _error(404, "not_found_error", str(error))
        case LogError():
            return _error(507, "storage_error", f"{error} Nothing was kept. Send it again later.")
        case OverloadedError():
            return _error(529, "overloaded_error", str(error), {"retry-after": "1"})
        case HTTPException(status_code=404):
            hint = "Post decisions to /v1/systemone. A TypeSafe SDK's base URL has no /v1."
            return _error(404, "not_found_error", f"There is no such path. {hint}")
        case HTTPException():
            return _error(error.status_code, "api_usage_error", error.detail, error.headers)
        case ClientDisconnect():  # Nobody reads this, but the metrics count it.
            return _error(499, "client_gone", "The client closed the connection.")
    # An exception's own message may quote a state, so the log gets only its type and place.
    message = str(error) if isinstance(error, ModelError) else "The server failed on this request."
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    _log.error("Request %s raised %s. %s\n%s", request_id, type(error).__name__, message, frames)
    return _error(500, "api_error", message)


def _error(
    status: int, error_type: str, message: str, headers: Mapping[str, str] | None = None
) -> Json:
    return Json({"detail": {"error_type": error_type, "message": message}}, status, headers)
