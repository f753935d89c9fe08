"""A model in service: its pinned name, its queue, and the protocol's request and response."""

import json
from concurrent.futures import Executor
from typing import Any

from rlcd.errors import InputError, TooLongError, UnsupportedError
from rlcd.evaluation.mix import Tally, likeliest, training_mixes
from rlcd.model.prompt import MAX_REQUEST_TOKENS
from rlcd.sampler.batcher import Batcher
from rlcd.sampler.model import Model, Request
from rlcd.schema.answers import Answer
from rlcd.server.names import pinned_name
from rlcd.server.openai import described_nouls
from rlcd.server.strict import refusal

_QUEUED_PASSES = 64  # Enough for the largest request, even on a CPU.
# Tokens alone do not bound the work: learned questions cost none, and runs of spaces very few.
_MAX_CHARACTERS = 32 * MAX_REQUEST_TOKENS
_as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class Served:
    """Everything that changes with the model. A request uses one of these from start to end.

    `tallies` count the answers by trained question. All new questions share the id "".
    """

    def __init__(
        self,
        model: Model,
        queue_tokens: int | None = None,
        strict: bool = False,
        runner: Executor | None = None,
    ) -> None:
        if strict and not model.questions:
            raise InputError(f"{model.name} has no questions of its own, so --strict leaves none.")
        queue_tokens = queue_tokens or _QUEUED_PASSES * model.scheduler.backend.pack_tokens
        model.warm_up()
        self.model, self.strict = model, strict
        self.pinned_name = pinned_name(model.folder)
        self.described_nouls = described_nouls(model.questions)
        self.training = dict(training_mixes(model.folder))
        self.tallies = {name: Tally() for name in (*model.questions, "")}
        self.input_tokens = 0
        self.batcher = Batcher(model, queue_tokens, runner)

    def prepare(self, body: dict[str, Any]) -> Request:
        """Check and tokenise a request's state and questions. This does no model work."""
        if body.get("assets"):
            raise UnsupportedError("rlcd does not read images", ("assets",))
        if "state" not in body:
            raise InputError("expected text, an object or an array", ("state",), "missing")
        state, asked = body["state"], body.get("questions")
        if len(_as_json([state, asked])) > _MAX_CHARACTERS:
            raise TooLongError(
                f"The state and its questions exceed {_MAX_CHARACTERS:,} characters. "
                "Shorten the state, or ask fewer questions at a time."
            )
        plan = self.model.plan(asked, strict=False)
        for name, reading in plan.readings.items() if self.strict else ():
            if not reading.match:
                raise refusal(name, reading.question, self.model.questions)
        return self.model.prepare(state, plan)

    def count(self, request: Request, answers: dict[str, Answer]) -> None:
        """Tally a request's answers under the model's own names, and never a client's."""
        self.input_tokens += request.tree.size
        for name, answer in answers.items():
            reading = request.readings[name]
            if match := reading.match:
                position = match.positions[reading.question.options.index(likeliest(answer))]
                self.tallies[match.name].add(answer, match.known.question.names[position])
            else:
                self.tallies[""].add(answer, "")

    def response(self, request: Request, answers: dict[str, Answer]) -> dict[str, Any]:
        """Give the body that answers a request."""
        usage = {"input_tokens": request.tree.size, "output_tokens": len(answers)}
        return {"model": self.pinned_name, "answers": answers, "usage": usage}

    def close(self) -> None:
        """Finish what was accepted, and take no more."""
        self.batcher.close()
