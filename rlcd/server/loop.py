"""The paths that close the loop: feedback on a decision, and taking a new model into service."""

import asyncio
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rlcd.backbones.device import release_memory
from rlcd.errors import InputError, RlcdError
from rlcd.server.errors import Json, RefusedError
from rlcd.server.roster import Roster


async def feedback(request: Request) -> Response:
    """Keep the true labels of a decision, or verdicts on its answers."""
    state = request.app.state
    if state.journal is None:
        raise RefusedError(404, "not_found_error", "This server keeps no log. Start it with --log.")
    request_id, told = await state.intake.read(request, _fields)
    await state.journal.add_feedback(request_id, told)
    return Json({"request_id": request_id, "recorded": list(told)})


async def reload(request: Request) -> Response:
    """Load one MODEL again. The old one answers until the new one is ready."""
    roster, asked = request.app.state.roster, request.query_params.get("model")
    if asked not in roster.served and len(roster.served) > 1:
        message = f"Say which model, with /v1/reload?model=NAME: {', '.join(roster.served)}."
        raise RefusedError(400, "api_usage_error", message)
    name = request.state.model = roster.find(asked)[0]
    return Json({"model": await asyncio.shield(_reload(request.app.state, name))})


async def _reload(state: Any, name: str) -> str:
    if state.reloading:
        raise RefusedError(409, "conflict_error", "A model is being loaded already.")
    state.reloading = True
    try:
        await asyncio.to_thread(_replace, state.roster, name)
        await asyncio.to_thread(release_memory)
        return state.roster.served[name].pinned_name
    finally:
        state.reloading = False


def _replace(roster: Roster, name: str) -> None:
    old = roster.served[name]
    try:
        roster.replace(name, roster.load(name))
    except RlcdError as error:
        message = f"{old.pinned_name} stays in service. {error}"
        raise RefusedError(409, "conflict_error", message) from None
    old.batcher.drain()  # It stays open, for a request that has found it and is not yet queued.


def _fields(body: dict[str, Any]) -> tuple[str, Any]:
    if not isinstance(body.get("request_id"), str):
        raise InputError("expected a decision's x-typesafe-request-id", ("request_id",), "missing")
    return body["request_id"], body.get("feedback")


ROUTES = [
    Route("/v1/feedback", feedback, methods=["POST"]),
    Route("/v1/reload", reload, methods=["POST"]),
]
