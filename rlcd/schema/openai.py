"""OpenAI's decisions protocol, for a client: System One's requests out, and its answers back.

`rlcd/server/openai.py` translates the other way.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcd.schema.answers import Answer, make_answer, read_answer
from rlcd.schema.content import Content, as_text
from rlcd.schema.questions import Question, Questions

PATH = "/v1/decisions"
MODEL = "gpt-6-luna"
"""The name that OpenAI's own service answers to."""


def request_body(model: str, state: Content, questions: Questions) -> dict[str, Any]:
    """Give the body that asks these questions."""
    asked = [{"name": name} | _question(each) for name, each in questions.items()]
    return {"model": model, "input": _input(state), "questions": asked}


def wording(question: Question) -> str:
    """Give a question's instructions. A predicate has no other place for a noul's sides."""
    lines = [as_text(question.instructions)]
    if question.type == "noul":
        no, yes = question.descriptions
        lines += [f"{side}: {text}" for side, text in (("Yes", yes), ("No", no)) if text]
    return "\n".join(filter(None, lines))


def read_answers(questions: Questions, given: Sequence[Mapping[str, Any]]) -> dict[str, Answer]:
    """Give a response's answers by id. They come in the order of the questions."""
    pairs = zip(questions.items(), given, strict=True)
    return {name: _answer(name, question, each) for (name, question), each in pairs}


def further_fields(answer: Mapping[str, Any]) -> dict[str, Any]:
    """Give what an answer holds beyond either protocol."""
    return {key: value for key, value in answer.items() if key.startswith("x_")}


def _input(state: Content) -> Any:
    items = state if isinstance(state, list) else [state]
    if not (items and all(isinstance(each, dict) for each in items)):  # No JSON part may hold it.
        return as_text(state)
    return [{"role": "user", "content": [{"type": "input_json", "data": state}]}]


def _question(question: Question) -> dict[str, Any]:
    asked = {"type": question.type, "instructions": wording(question)}
    if question.type == "noul":
        return asked | {"type": "predicate"}
    if question.type == "score":
        return asked | {"levels": [{"label": text} for text in question.descriptions]}
    pairs = zip(question.options, question.descriptions, strict=True)
    choices = [{"value": name} | ({"description": text} if text else {}) for name, text in pairs]
    return asked | {"choices": choices}


def _answer(name: str, question: Question, given: Mapping[str, Any]) -> Answer:
    if given.get("name") not in (name, None):
        raise ValueError(f"the answers are not in the order of the questions, at {name}")
    if given["type"] == "refusal":
        return {"type": "refusal"}
    if question.type == "noul":
        return {"type": "noul", "noul": given["probability"]} | further_fields(given)
    shares = {str(each["value"]): each["probability"] for each in given["probabilities"]}
    answer = make_answer(question, read_answer(question, {"probabilities": shares}))
    said = {key: given[key] for key in ("choice", "score", "confidence") if key in given}
    return answer | said | further_fields(given)
