"""The paths that answer, and those that tell of the server. Its models are `app.state.roster`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rlcd.data.log import Decision
from rlcd.sampler.model import Request as Prepared
from rlcd.schema.openai import PATH
from rlcd.server import openai
from rlcd.server.errors import Json, RefusedError
from rlcd.server.served import Served

_Reply = Callable[[dict[str, Any]], dict[str, Any]]
_Dialect = Callable[[dict[str, Any], Served], tuple[dict[str, Any], _Reply]]
"""Gives a request's body in System One's form, and what turns the reply into its own form."""


async def system_one(request: Request) -> Response:
    """Answer a state's questions."""
    return await _decide(request, lambda body, _: (body, dict))


async def decisions(request: Request) -> Response:
    """Do the same in OpenAI's protocol."""

    def translate(body: dict[str, Any], served: Served) -> tuple[dict[str, Any], _Reply]:
        asked = openai.as_system_one(body, served.described_nouls)
        return asked, partial(openai.response, body["questions"])

    return await _decide(request, translate)


async def models(request: Request) -> Response:
    """List the names of the models in service."""
    return Json({"models": request.app.state.roster.listing()})


async def questions(request: Request) -> Response:
    """Give a model's own questions, ready to send."""
    _, served = request.app.state.roster.find(request.query_params.get("model"))
    return Json({name: each.to_json() for name, each in served.model.questions.items()})


async def health(request: Request) -> Response:
    """Say that the process is alive."""
    return Json({"status": "ok"})


async def ready(request: Request) -> Response:
    """Say whether to send requests here. A full queue does not count, or all replicas would go."""
    if request.app.state.stopping():
        raise RefusedError(503, "unavailable", "The server is stopping.")
    return Json({"status": "ready"})


async def metrics(request: Request) -> Response:
    """Give the metrics in Prometheus's format."""
    text = generate_latest(request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


async def _decide(request: Request, dialect: _Dialect) -> Response:
    state, about, began = request.app.state, request.scope["state"], time.perf_counter()
    roster, journal = state.roster, state.journal

    def prepare(body: dict[str, Any]) -> tuple[Served, Prepared, _Reply, Any]:
        about["model"], served = roster.find(body.get("model"))
        body, reply = dialect(body, served)
        # Only a log needs the parsed state, which may be large, to outlive its tokenising.
        return served, served.prepare(body), reply, journal and body["state"]

    served, prepared, reply, subject = await state.intake.read(request, prepare)
    answers = await about["connection"].wait_for(served.batcher.submit(prepared))
    served.count(prepared, answers)
    response = Json(reply(served.response(prepared, answers)))
    if journal:
        asked = {name: each.question.to_json() for name, each in prepared.readings.items()}
        latency, name = (
            1000 * (time.perf_counter() - began),
            about["model"] * (not roster.anonymous),
        )
        logged = await journal.record(
            Decision(
                about["id"], time.time(), served.pinned_name, latency, subject, asked, answers, name
            )
        )
        state.metrics.unlogged.inc(not logged)
        response.headers["x-rlcd-logged"] = str(logged).lower()
    return response


# After the protocol's own path come OpenRouter's two, and Vercel's.
_SYSTEM_ONE = "/v1/systemone", "/api/alpha/decisions", "/api/v1/systemone", "/typesafe/v1/systemone"
ROUTES = [
    *(Route(path, system_one, methods=["POST"]) for path in _SYSTEM_ONE),
    Route(PATH, decisions, methods=["POST"]),
    Route("/v1/models", models),
    Route("/v1/questions", questions),
    Route("/health", health),
    Route("/ready", ready),
    Route("/metrics", metrics),
]
