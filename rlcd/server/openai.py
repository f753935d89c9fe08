"""OpenAI's decisions protocol, for the server: its requests as System One's, and the answers back.

A response is written from the request's own body, which `as_system_one` has checked.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rlcd.errors import InputError, Location, UnsupportedError
from rlcd.schema.answers import Answer
from rlcd.schema.content import Content, as_text, describe, fold_wording
from rlcd.schema.openai import further_fields, wording
from rlcd.schema.questions import Questions

_FORMS = {str: "text", bool: "a boolean", list: "an array", dict: "an object"}
_TEXT_PARTS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}


def described_nouls(own: Questions) -> dict[str, dict[str, Any]]:
    """Give a model's nouls that describe their sides, by the wordings that can mean only them.

    A predicate has no sides, so it asks for one by its instructions, with or without them.
    """
    found: dict[str, list[Any]] = {}
    for question in own.values():
        texts = (question.instructions, wording(question)) if question.type == "noul" else ()
        for text in {fold_wording(as_text(each)) for each in texts} - {""}:
            found.setdefault(text, []).append(question)
    return {
        text: first.to_json()
        for text, (first, *others) in found.items()
        if any(first.descriptions) and not others
    }


def as_system_one(body: dict[str, Any], nouls: Mapping[str, Any]) -> dict[str, Any]:
    """Give a request's state and questions. Their ids are their names, or else their positions."""
    state = _state(body)
    asked = list(_objects(body, "questions", ()))
    if not asked:
        raise InputError("expected at least one question", ("questions",))
    ids = [_optional_text(each, "name", loc) for each, loc in asked]
    if not all(ids) or len(set(ids)) < len(ids):
        ids = [str(position) for position in range(len(ids))]
    questions = [_question(each, loc, nouls) for each, loc in asked]
    return {"state": state, "questions": dict(zip(ids, questions, strict=True))}


def response(asked: list[dict[str, Any]], reply: dict[str, Any]) -> dict[str, Any]:
    """Turn System One's reply into the response to the questions that were `asked`."""
    pairs, usage = zip(asked, reply["answers"].values(), strict=True), reply["usage"]
    details = {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": sum(usage.values()),
    }
    answers = [
        {"type": question["type"], "name": question.get("name")}
        | _answer(question, answer)
        | further_fields(answer)
        for question, answer in pairs
    ]
    return {"model": reply["model"], "answers": answers, "usage": usage | details}


def parameter(loc: Location) -> str | None:
    """Name the field that an error is about. System One's checks know a question by its id."""
    if loc[:1] == ("state",):
        return "input"
    if len(loc) > 1 and isinstance(loc[1], str):
        return f"questions[{loc[1] if loc[1].isdecimal() else describe(loc[1])}]"
    return "".join(f"[{each}]" if isinstance(each, int) else f".{each}" for each in loc)[1:] or None


def _state(body: dict[str, Any]) -> Content:
    """What a user said is the state itself. A conversation is an array of its items."""
    if isinstance(given := _field(body, "input", (), str, list), str):
        return given
    items = [_item(each, loc) for each, loc in _objects(body, "input", ())]
    if all(each.get("role") == "user" for each in items):
        return _joined([each["content"] for each in items], "\n\n")
    return items


def _item(item: dict[str, Any], loc: Location) -> dict[str, Any]:
    if item.get("type") in (None, "message"):
        return {"role": _field(item, "role", loc, str), "content": _content(item, "content", loc)}
    if str(item["type"]).startswith(("input_", "output_")):
        raise UnsupportedError(f"{describe(item['type'])} belongs in a message's content", loc)
    call = {key: value for key, value in item.items() if key not in ("id", "status", "role")}
    return call | {"output": _content(item, "output", loc)} if "output" in item else call


def _content(holder: dict[str, Any], key: str, loc: Location) -> Content:
    if isinstance(given := _field(holder, key, loc, str, list), str):
        return given
    return _joined([_part(*each) for each in _objects(holder, key, loc)], "\n")


def _part(part: dict[str, Any], loc: Location) -> Content:
    kind = _field(part, "type", loc, str)
    if kind == "input_json":
        return _field(part, "data", loc, dict, list)
    if kind not in _TEXT_PARTS:
        raise UnsupportedError(f"rlcd reads text and JSON, not {describe(kind)}", loc)
    return _field(part, _TEXT_PARTS[kind], loc, str)


def _joined(parts: list[Content], between: str) -> Content:
    return parts[0] if len(parts) == 1 else between.join(map(as_text, parts))


def _question(asked: dict[str, Any], loc: Location, nouls: Mapping[str, Any]) -> dict[str, Any]:
    kind, instructions = asked.get("type"), _content(asked, "instructions", loc)
    question = {"type": kind, "instructions": instructions}
    if kind == "predicate":
        trained = nouls and nouls.get(fold_wording(as_text(instructions)))
        return trained or question | {"type": "noul"}
    if kind == "choice":
        return question | {"criteria": _choices(asked, loc)}
    if kind == "score":
        return question | {"criteria": [_level(*each) for each in _objects(asked, "levels", loc)]}
    raise InputError(f"expected predicate, choice or score, not {describe(kind)}", (*loc, "type"))


def _choices(asked: dict[str, Any], loc: Location) -> dict[str, str | None]:
    choices = list(_objects(asked, "choices", loc))
    values = [_field(each, "value", place, str, bool) for each, place in choices]
    if len(set(values)) < len(values):
        raise InputError("each choice must have its own value", (*loc, "choices"))
    names = [each if isinstance(each, str) else json.dumps(each) for each in values]
    if len(set(names)) < len(names):  # The text "true" is another choice than the boolean.
        names = [json.dumps(each, ensure_ascii=False) for each in values]
    texts = [_optional_text(each, "description", place) or None for each, place in choices]
    return dict(zip(names, texts, strict=True))


def _level(level: dict[str, Any], loc: Location) -> str:
    texts = _field(level, "label", loc, str), _optional_text(level, "description", loc)
    return ": ".join(filter(None, texts))


def _answer(asked: dict[str, Any], answer: Answer) -> dict[str, Any]:
    if asked["type"] == "predicate":
        return {"probability": answer["noul"]}
    shares = answer["probabilities"]
    if asked["type"] == "choice":
        options = [{"value": each["value"]} for each in asked["choices"]]
        said = {"choice": options[list(shares).index(answer["choice"])]["value"]}
    else:
        options = [{"value": n, "label": each["label"]} for n, each in enumerate(asked["levels"])]
        said = {"score": answer["score"]}
    listed = [each | {"probability": p} for each, p in zip(options, shares.values(), strict=True)]
    return said | {"confidence": answer["confidence"], "probabilities": listed}


def _objects(
    holder: dict[str, Any], key: str, loc: Location
) -> Iterator[tuple[dict[str, Any], Location]]:
    for position, each in enumerate(_field(holder, key, loc, list)):
        if not isinstance(each, dict):
            raise InputError(f"expected an object, not {describe(each)}", (*loc, key, position))
        yield each, (*loc, key, position)


def _optional_text(holder: dict[str, Any], key: str, loc: Location) -> str:
    return "" if holder.get(key) is None else _field(holder, key, loc, str)


def _field(holder: dict[str, Any], key: str, loc: Location, *types: type) -> Any:
    if not isinstance(value := holder.get(key), types):
        expected = " or ".join(_FORMS[each] for each in types)
        kind = "missing" if value is None else "value_error"
        raise InputError(f"expected {expected}, not {describe(value)}", (*loc, key), kind)
    return value
