"""The playground's page, and the paths that only it calls."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from rlcd.errors import InputError
from rlcd.model.answering import REASONS
from rlcd.schema.content import as_text, describe
from rlcd.schema.questions import Questions, parse_questions
from rlcd.server.errors import Json

PLAYGROUND = Path(__file__).parent / "playground"
_KEYS = ("type", "instructions", "criteria")


async def page(request: Request) -> Response:
    """Give the page."""
    return FileResponse(PLAYGROUND / "index.html")


async def about(request: Request) -> Response:
    """Give what the page shows of one model in service, and the names of them all."""
    roster = request.app.state.roster
    name, served = roster.find(request.query_params.get("model"))
    shape = served.model.manifest.shape
    required = shape.get("required", ())
    fields = [
        {"name": name, "types": each["type"], "required": name in required}
        for name, each in shape.get("properties", {}).items()
    ]
    return Json(
        {"model": served.pinned_name, "strict": served.strict, "reasons": REASONS}
        | {"name": name, "names": [] if roster.anonymous else list(roster.served)}
        | {"types": shape.get("type", []), "fields": fields}
        | {"questions": _for_the_form(served.model.questions)}
    )


async def pasted(request: Request) -> Response:
    """Read pasted questions for the form. The protocol passes over slips that this refuses."""
    return Json(await request.app.state.intake.read(request, _read_pasted))


def _read_pasted(body: dict[str, Any]) -> list[dict[str, Any]]:
    try:
        given = json.loads(str(body.get("text")), object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"This is not JSON: {error}.") from None
    for name, question in given.items() if isinstance(given, dict) else ():
        if isinstance(question, dict) and (unknown := [k for k in question if k not in _KEYS]):
            message = f"{describe(unknown[0])} is not one of {', '.join(_KEYS)}"
            raise InputError(f"{message}. Check its spelling, and the braces.", ("questions", name))
    return _for_the_form(parse_questions(given))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]:
        raise InputError(f"{describe(repeated[0])} appears twice in one object.")
    return dict(pairs)


def _for_the_form(questions: Questions) -> list[dict[str, Any]]:
    """Give them in lists and as text, since JavaScript reorders an object's numeric keys."""
    return [
        {"id": name, "type": each.type, "instructions": as_text(each.instructions)}
        | {"options": list(zip(each.options, each.descriptions, strict=True))}
        for name, each in questions.items()
    ]


ROUTES = [
    Route("/", page),
    Route("/v1/playground", about),
    Route("/v1/playground/questions", pasted, methods=["POST"]),
    Mount("/playground", StaticFiles(directory=PLAYGROUND)),
]
