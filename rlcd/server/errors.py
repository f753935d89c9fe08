"""Which exception gets which status, and the shapes that the two protocols give to errors."""

import json
import logging
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from rlcd.data.log import LogError, UnknownDecisionError
from rlcd.errors import InputError, ModelError, RlcdError, TooLongError, UnsupportedError
from rlcd.sampler.batcher import OverloadedError
from rlcd.schema.openai import PATH
from rlcd.server.openai import parameter

_log = logging.getLogger("uvicorn.error")


class Json(JSONResponse):
    """JSON in UTF-8, or in ASCII where a name sent back holds half a surrogate pair."""

    def render(self, content: Any) -> bytes:
        try:
            return to_json(content)  # Several times as fast as `json` on many probabilities.
        except PydanticSerializationError:
            return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


class RefusedError(RlcdError):
    """A request refused for how it was sent, and not for what it asks."""

    def __init__(self, status: int, error_type: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.error_type = error_type


class _Fault(NamedTuple):
    status: int
    error_type: str
    message: str
    headers: Mapping[str, str] | None = None


def error_response(error: Exception, request_id: str, path: str) -> Json:
    """Give the response for any exception, and log those that are the server's own fault."""
    fault = _fault(error, request_id)
    if path == PATH:
        return _as_openai(error, fault)
    detail: Any = {"error_type": fault.error_type, "message": fault.message}
    if isinstance(error, InputError) and fault.status == 422:
        detail = [{"loc": ["body", *error.loc], "msg": error.message, "type": error.kind}]
    return Json({"detail": detail}, fault.status, fault.headers)


def _as_openai(error: Exception, fault: _Fault) -> Json:
    status, code, message, headers = fault
    param = parameter(error.loc) if isinstance(error, InputError) else None
    if isinstance(error, InputError) and param:
        message = f"{param}: {error.message}"
    kind = "server_error" if status >= 500 else "invalid_request_error"
    detail = {"message": message, "type": kind, "param": param, "code": code}
    return Json({"error": detail}, 400 if status == 422 else status, headers)


def _fault(error: Exception, request_id: str) -> _Fault:
    match error:
        case TooLongError():
            return _Fault(400, "max_tokens_exceeded", str(error))
        case UnsupportedError():
            return _Fault(400, "api_usage_error", str(error))
        case InputError():
            return _Fault(422, error.kind, str(error))
        case RefusedError():
            challenge = {"www-authenticate": "Bearer"} if error.status == 401 else None
            return _Fault(error.status, error.error_type, str(error), challenge)
        case UnknownDecisionError():
            return _Fault(404, "not_found_error", str(error))
        case LogError():
            return _Fault(507, "storage_error", f"{error} Nothing was kept. Send it again later.")
        case OverloadedError():
            return _Fault(529, "overloaded_error", str(error), {"retry-after": "1"})
        case HTTPException(status_code=404):
            hint = (
                f"Post decisions to /v1/systemone or {PATH}. "
                "A TypeSafe SDK's base URL has no /v1, and an OpenAI client's ends with it."
            )
            return _Fault(404, "not_found_error", f"There is no such path. {hint}")
        case HTTPException():
            return _Fault(error.status_code, "api_usage_error", error.detail, error.headers)
        case ClientDisconnect():  # Nobody reads this, but the metrics count it.
            return _Fault(499, "client_gone", "The client closed the connection.")
    # An exception's own message may quote a state, so the log gets only its type and place.
    message = str(error) if isinstance(error, ModelError) else "The server failed on this request."
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    _log.error("Request %s raised %s. %s\n%s", request_id, type(error).__name__, message, frames)
    return _Fault(500, "api_error", message)
