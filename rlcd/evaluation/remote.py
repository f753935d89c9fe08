"""Asking any decision server, so that it can label rows or be measured like a local model."""

import base64
import json
import os
import re
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from typing import Any

import httpx

from rlcd.errors import InputError, RlcdError
from rlcd.evaluation.pacing import Pacer
from rlcd.progress import say
from rlcd.schema import openai
from rlcd.schema.answers import Answer, make_answer, read_answer
from rlcd.schema.examples import Example
from rlcd.schema.questions import Question, parse_questions

CONCURRENCY = 4


def is_url(model: str) -> bool:
    """Say whether MODEL names a server. A mistyped scheme counts, since a password may follow."""
    return bool(re.match(r"\s*\w+://", model))


def without_password(url: str) -> str:
    """Give a URL as messages and reports may show it. A query may hold a key, so it goes too."""
    return re.split(r"[?#]", re.sub(r"(?s)//(.*:.*|[^/]*)@", "//", url, count=1))[0]


class Remote:
    """A client of one server. It follows no redirects, so rows go nowhere else.

    It speaks OpenAI's protocol to a URL that ends with that protocol's path, and else System One.
    """

    def __init__(self, url: str, key: str | None, model: str | None = None) -> None:
        url = url.strip().rstrip("/")
        self._openai = url.endswith(openai.PATH)
        self.url = url.removesuffix(openai.PATH).removesuffix("/systemone").removesuffix("/v1")
        self.name = without_password(url if self._openai else self.url)
        self.model = model or (openai.MODEL if self._openai else "jev-latest")
        self._address = address = _parse(self.url)
        # A key from a file brings its line ending.
        key = (key or os.environ.get("RLCD_REMOTE_KEY", "")).strip()
        if not re.fullmatch(r"[ -~]*", key):
            raise InputError(
                "The API key holds a line break or a character outside ASCII. "
                "Check --api-key or RLCD_REMOTE_KEY."
            )
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._secrets = [key]
        if address.userinfo:
            basic = base64.b64encode(f"{address.username}:{address.password}".encode()).decode()
            self._secrets += [basic, address.password or address.username]

    def questions(self) -> dict[str, Question]:
        """Give the served model's own questions. Only rlcd's server lists any."""
        with self._client() as client:
            response = self._send(
                client, Pacer(), "GET", "/v1/questions", params={"model": self.model}
            )
        if response.status_code == 400 and "x-typesafe-request-id" in response.headers:
            raise InputError(f"{self.name} said 400: {self._quote(response.text)}")
        try:
            return parse_questions(response.json()) if response.is_success else {}
        except ValueError:
            return {}

    def announce(self, rows: int) -> None:
        """Say where rows are about to go."""
        say(f"Sending {rows:,} rows to {self.name}, for the model {self.model}.")

    def answers(
        self,
        rows: Iterable[Example],
        concurrency: int = CONCURRENCY,
        keep: Callable[[Example, dict[str, Answer]], None] | None = None,
    ) -> Generator[dict[str, Answer], None, None]:
        """Give each row's answers in order. `keep` gets them as they arrive, in any thread.

        `keep` gets a refusal as it is. In what is given back, it is a guess with even odds: to
        leave it out would flatter a server that refuses the hard rows.
        """
        pacer = Pacer(concurrency)
        refused: list[str] = []

        def ask(row: Example) -> dict[str, Answer]:
            path, body = self._request(row)
            # In ASCII, since a state may hold half a surrogate pair.
            sent = {"content": json.dumps(body), "headers": {"Content-Type": "application/json"}}
            answers = self._checked(row, self._send(client, pacer, "POST", path, **sent))
            if keep:
                keep(row, answers)
            guessed = {k: _guess(q) for k, q in row.questions.items() if _refused(answers[k])}
            refused.extend(guessed)
            return answers | guessed

        with self._client() as client:
            yield from pacer.map(ask, rows)
        if refused:
            effect = "have no label" if keep else "count as guesses with even odds"
            say(f"{self.name} refused {len(refused):,} questions, which {effect}.")

    def _request(self, row: Example) -> tuple[str, dict[str, Any]]:
        if self._openai:
            return openai.PATH, openai.request_body(self.model, row.state, row.questions)
        questions = {name: question.to_json() for name, question in row.questions.items()}
        return "/v1/systemone", {"model": self.model, "state": row.state, "questions": questions}

    def _client(self) -> httpx.Client:
        # A proxy in the environment must not receive rows that are meant for this machine.
        local = self._address.host in ("127.0.0.1", "localhost", "::1")
        try:
            return httpx.Client(headers=self._headers, timeout=300, trust_env=not local)
        except (httpx.InvalidURL, ValueError):  # These quote the proxy's URL.
            raise InputError(
                "The proxy's URL is not valid. Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY."
            ) from None

    def _send(
        self, client: httpx.Client, pacer: Pacer, method: str, path: str, **body: Any
    ) -> httpx.Response:
        try:
            return pacer.send(lambda: client.request(method, self.url + path, **body))
        except httpx.HTTPError as error:
            raise RlcdError(f"{self.name}: no answer: {self._quote(str(error))}") from None

    def _checked(self, row: Example, response: httpx.Response) -> dict[str, Answer]:
        if not response.is_success:
            said = self._quote(response.text)
            if response.status_code in (401, 403):
                said += " Give its key in RLCD_REMOTE_KEY or with --api-key."
            raise InputError(f"{row.place}: the server said {response.status_code}: {said}")
        try:
            given = response.json()["answers"]
            given = openai.read_answers(row.questions, given) if self._openai else given
            answers = {name: given[name] for name in row.questions}
            for name, question in row.questions.items():
                if _refused(answers[name]):
                    continue
                if not all(0 <= p <= 1 for p in read_answer(question, answers[name])):
                    raise ValueError(f"{name} has a probability outside 0 to 1")
                answers[name]["type"] = question.type
        except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
            fault = self._quote(repr(error))
            raise RlcdError(
                f"{row.place}: the server's answer breaks the protocol ({fault})."
            ) from None
        return answers

    def _quote(self, text: str) -> str:
        """Shorten another's words. Some servers repeat the key that they refuse."""
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text[:300]


def _refused(answer: Answer) -> bool:
    return answer.get("type") == "refusal"


def _guess(question: Question) -> Answer:
    return make_answer(question, [1 / len(question.options)] * len(question.options))


def _parse(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):  # Its message may quote part of a password.
        address = httpx.URL(url)
        # After a bare / ? or # in a password, the user's name would be taken for the host.
        whole = address.host == httpx.URL(without_password(url)).host
        if whole and address.host and address.scheme in ("http", "https"):
            return address
    raise InputError(
        f"{without_password(url)}: expected a URL such as http://host:8000. "
        "In a password, write / ? # and @ as %2F %3F %23 and %40."
    )
