"""The paths that close the loop: feedback on a decision, and taking a new model into service."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response

from rlcd.errors import InputError, RlcdError
from rlcd.server.errors import Json, RefusedError
from rlcd.server.served import Served

router = APIRouter()


@router.post("/v1/feedback")
async def feedback(request: Request) -> Response:
    """Keep the true labels of a decision, or verdicts on its answers."""
    state = request.app.state
    if state.journal is None:
        raise RefusedError(404, "not_found_error", "This server keeps no log. Start it with --log.")
    request_id, told = await state.intake.read(request, _fields)
    await state.journal.add_feedback(request_id, told)
    return Json({"request_id": request_id, "recorded": list(told)})


@router.post("/v1/reload")
async def reload(request: Request) -> Response:
    """Load the server's MODEL again. The old one answers until the new one is ready."""
    return Json({"model": await asyncio.shield(_replace_model(request.app.state))})


async def _replace_model(state: Any) -> str:
    if state.reloading:
        raise RefusedError(409, "conflict_error", "A model is being loaded already.")
    state.reloading = True
    try:
        old: Served = state.served
        try:
            state.served = await asyncio.to_thread(state.load)
        except RlcdError as error:
            message = f"{old.pinned_name} stays in service. {error}"
            raise RefusedError(409, "conflict_error", message) from None
        while old.users:
            await asyncio.sleep(0.05)
        await asyncio.to_thread(old.close)
        return state.served.pinned_name
    finally:
        state.reloading = False


def _fields(body: dict[str, Any]) -> tuple[str, Any]:
    if not isinstance(body.get("request_id"), str):
        raise InputError("expected a decision's x-typesafe-request-id", ("request_id",), "missing")
    return body["request_id"], body.get("feedback")
