"""The decision log: what a server answered, and what came of it, in one SQLite file.

This module alone knows the file's format. A decision's `model` is the pinned name, which never has
a slash. Where the server has a name for the model, that and a slash come before it.
"""

import json
import os
import secrets
import sqlite3
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json

from rlcd import storage
from rlcd.data.cells import cell_text
from rlcd.errors import InputError, RlcdError
from rlcd.schema.answers import Answer, read_answer
from rlcd.schema.content import describe
from rlcd.schema.examples import option_value, parse_feedback
from rlcd.schema.questions import Question, parse_questions

FORMAT = 1
_APPLICATION = int.from_bytes(b"rlcd")
_SQLITE_HEADER = b"SQLite format 3\0"
_MODE_OFFSET = 18  # This byte of the header says whether commits go to a side file.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS decisions (
    id TEXT PRIMARY KEY, time REAL NOT NULL, model TEXT NOT NULL, latency_ms REAL NOT NULL,
    state TEXT NOT NULL, questions TEXT NOT NULL, answers TEXT NOT NULL,
    audit INTEGER
);
CREATE TABLE IF NOT EXISTS feedback (
    id TEXT NOT NULL REFERENCES decisions ON DELETE CASCADE,
    question TEXT NOT NULL, report TEXT NOT NULL,
    PRIMARY KEY (id, question)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ROWS = """
SELECT *, (SELECT json_group_object(question, json(report)) FROM feedback WHERE id = d.id) AS told
FROM decisions AS d WHERE {} IN (SELECT value FROM json_each(?)) ORDER BY rowid
"""
_NAME = "substr(model, 1, max(0, instr(model, '/') - 1))"

T = TypeVar("T")


class LogError(RlcdError):
    """The log cannot be read or written."""


class UnknownDecisionError(RlcdError):
    """The log holds no decision with this id."""


class Decision(NamedTuple):
    """One answered request. `state`, `questions` and `answers` are in System One's form.

    `served_as` is the server's name for the model, which is empty for a lone one without a name.
    """

    id: str
    time: float
    model: str
    latency_ms: float
    state: Any
    questions: Mapping[str, Any]
    answers: Mapping[str, Answer]
    served_as: str = ""


def is_log(path: Path) -> bool:
    """Say whether a file is an SQLite database, whatever its name."""
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


class Log:
    """An open log, for one thread at a time. Each change is on disk when its method returns."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        if create:  # SQLite gives its side files the same permissions.
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        elif not path.is_file():
            raise InputError(f"{path}: there is no such file.")
        with self._failing():
            self._db = sqlite3.connect(path, timeout=10, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            if create and not path.stat().st_size:
                path.chmod(0o600)
                self._db.executescript(_SCHEMA)
            if self._pragma("application_id") != _APPLICATION:
                raise LogError(f"{path}: this is not a decision log.")
            if (version := self._pragma("user_version")) != FORMAT:
                raise LogError(f"{path}: format {version} needs a newer rlcd. This reads {FORMAT}.")
            if create:
                self._pragma("journal_mode = WAL")  # Readers then never hold up the server.
            for setting in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                self._pragma(setting)
            self._pragma("schema_version")  # A read opens the side file that commits go to.
        self._file, self._size, self._lost = path.absolute(), 0, False
        self._opened = {
            each: each.stat() for each in (self._file, _side_file(path)) if each.exists()
        }
        # Closing any handle on the file would drop SQLite's locks on it, so this one stays open.
        self._bytes = path.open("rb", buffering=0) if create else None
        self._mode = self._read_mode()

    def close(self) -> None:
        """Close the file."""
        with suppress(LogError), self._failing():
            self._check_in_place()
        self._db.close()
        if self._bytes:
            self._bytes.close()

    def back_up(self, copy: Path) -> None:
        """Write the log as it is now to a new file, which only its owner can read."""
        try:
            with storage.drafting(copy) as draft:
                if taken := next(filter(os.path.lexists, (copy, _side_file(copy))), None):
                    raise InputError(f"{taken} exists already. Choose another name for the copy.")
                draft.touch(0o600)
                with closing(sqlite3.connect(draft)) as target:
                    self._db.backup(target)
                    target.execute("PRAGMA journal_mode = DELETE")  # It then needs no side files.
                storage.publish(draft, copy)
        except sqlite3.Error as error:
            raise LogError(f"{copy}: no copy was made: {error}.") from None

    def add(self, decisions: Sequence[Decision]) -> None:
        """Keep some decisions."""
        rows = list(map(_row, decisions))
        with self._changing():
            self._db.executemany("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", rows)

    def add_feedback(self, request_id: str, feedback: Any) -> None:
        """Keep all of a request's feedback or none. It replaces any on the same questions."""
        if not isinstance(feedback, dict) or not feedback:
            raise InputError("expected an object of question ids and feedback", ("feedback",))
        with self._changing():
            query = "SELECT questions, answers FROM decisions WHERE id = ?"
            row = (
                self._db.execute(query, (request_id,)).fetchone() if request_id.isascii() else None
            )
            if row is None:
                raise UnknownDecisionError(f"The log has no decision {describe(request_id)}.")
            questions, answers = (
                parse_questions(json.loads(row[0]), strict=False),
                json.loads(row[1]),
            )
            for name, value in feedback.items():
                try:
                    if name not in questions:
                        raise InputError("that request had no such question")
                    report = _report(questions[name], answers[name], value)
                except InputError as error:
                    raise InputError(error.message, ("feedback", name)) from None
                # Ids are stored as JSON, since they may hold what UTF-8 cannot.
                entry = request_id, json.dumps(name), json.dumps(report)
                self._db.execute("INSERT OR REPLACE INTO feedback VALUES (?, ?, ?)", entry)

    def names(self) -> list[str]:
        """Give the names under which its models were served."""
        with self._failing():
            query = f"SELECT DISTINCT {_NAME} FROM decisions ORDER BY 1"
            return [row[0] for row in self._db.execute(query)]

    def records(self, names: Collection[str] = ()) -> Generator[dict[str, Any], None, None]:
        """Give the decisions of some models as records with their feedback, or of the only one.

        Feedback is `audited` if every decision that asked its model that question has some, or
        every such decision in its audit sample.
        """
        names = names or self._one_models_names()
        with self._failing(), self._db:
            self._db.execute("BEGIN")  # Both passes must see the same rows.
            gaps: set[tuple[str | None, str, int | None]] = set()
            for record in self._read(names):
                for name in record["questions"].keys() - record["feedback"].keys():
                    gaps |= {(record.get("served_as"), name, n) for n in (None, record["audit"])}
            for record in self._read(names):
                for name, report in record["feedback"].items():
                    report["audited"] = (record.get("served_as"), name, record["audit"]) not in gaps
                yield record

    def extent(self, name: str) -> tuple[int, float, float]:
        """Give the number of a name's decisions, and the times of the oldest and the newest."""
        figures = "count(*), ifnull(min(time), 0), ifnull(max(time), 0)"
        with self._failing():
            return tuple(self._select(figures, name).fetchone())

    def newest_model(self, name: str) -> str:
        """Give the pinned name of the model that answered last under a name, if any did."""
        with self._failing():
            row = self._select("model", name, "ORDER BY rowid DESC LIMIT 1").fetchone()
        return _pinned(row[0]) if row else ""

    def answers(
        self, name: str, since: float, until: float, read: Callable[[Any], T]
    ) -> Iterator[tuple[float, str, T, dict[str, Answer]]]:
        """Give the time, model, `read` of the questions and answers of some decisions, quickly.

        Decisions mostly repeat their questions, and then share one call of `read`.
        """
        asked = lru_cache(256)(lambda text: read(_parse(text)))
        columns, period = "time, model, questions, answers", "AND time BETWEEN ? AND ?"
        with self._failing():
            for when, model, questions, answers in self._select(
                columns, name, period, since, until
            ):
                yield when, _pinned(model), asked(questions), _parse(answers)

    def draw_audit(self, count: int, names: Collection[str] = ()) -> int:
        """Mark a random sample of some models' decisions not yet drawn, and give its number."""
        with self._changing():
            free = [
                row
                for name in names or self._one_models_names()
                for row in self._select("id", name, "AND audit IS NULL")
            ]
            if not 0 < count <= len(free):
                raise InputError(
                    f"{self.path} has {len(free):,} decisions to draw from, not {count:,}."
                )
            number = 1 + (self._db.execute("SELECT max(audit) FROM decisions").fetchone()[0] or 0)
            drawn = [(number, row[0]) for row in secrets.SystemRandom().sample(free, count)]
            self._db.executemany("UPDATE decisions SET audit = ? WHERE id = ?", drawn)
        return number

    def delete(self, ids: Sequence[str] = (), older_than_days: float | None = None) -> int:
        """Erase decisions and their feedback, from the file's bytes too, and give their count."""
        with self._failing():
            with self._changing():
                query = "DELETE FROM decisions WHERE id = ?"
                count = sum(self._db.execute(query, (each,)).rowcount for each in ids)
                if older_than_days is not None:
                    limit = time.time() - older_than_days * 86_400
                    count += self._db.execute(
                        "DELETE FROM decisions WHERE time < ?", (limit,)
                    ).rowcount
            if self._pragma("wal_checkpoint(TRUNCATE)"):
                raise LogError(
                    f"{self.path}: the rows are deleted, but a reader keeps their bytes from being "
                    "erased. Run the command again when it has finished."
                )
        return count

    def _one_models_names(self) -> list[str]:
        """Decisions from before a lone model had a name are that model's too."""
        names = self.names()
        if len(named := [*filter(None, names)]) > 1:
            earlier = '\nAdd --name "" for those from before the server had names.' * ("" in names)
            raise InputError(
                f"{self.path} holds the decisions of {', '.join(map(describe, named))}. Take one "
                f"model's with: rlcd log export {self.path} --name NAME > decisions.jsonl{earlier}"
            )
        return names

    def _select(self, columns: str, name: str, rest: str = "", *values: Any) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM decisions WHERE {_NAME} = ? {rest}"
        return self._db.execute(query, (name, *values))

    def _read(self, names: Collection[str]) -> Iterator[dict[str, Any]]:
        for row in self._db.execute(_ROWS.format(_NAME), [json.dumps(list(names))]):
            name, _, model = row["model"].rpartition("/")
            record = {"request_id": row["id"], "time": row["time"], "model": model}
            record |= {"served_as": name} if name else {}
            record |= {key: row[key] for key in ("latency_ms", "audit")}
            record |= {key: json.loads(row[key]) for key in ("state", "questions", "answers")}
            told = json.loads(row["told"])
            yield record | {"feedback": {json.loads(name): each for name, each in told.items()}}

    def _pragma(self, text: str) -> Any:
        row = self._db.execute(f"PRAGMA {text}").fetchone()
        return row and row[0]

    def _check_in_place(self) -> None:
        """SQLite goes on writing to a file that has lost its name, and reports no error."""
        if not self._lost and not all(_is_at(*each) for each in self._opened.items()):
            self._lost = True
            # The side file's rows belong in the file that left, and would damage its successor.
            self._pragma("wal_checkpoint(TRUNCATE)")
        self._lost = self._lost or self._written_over()
        if self._lost:
            raise LogError(
                f"The decision log {self.path.name} was deleted, moved or replaced while in use. "
                "Restart the server or the command."
            )

    def _written_over(self) -> bool:
        """Such a file is still the same file, but is in a backup's mode, or has shrunk."""
        if self._read_mode() != self._mode:
            return True
        before, self._size = self._size, self._file.stat().st_size
        if self._size >= before:
            return False
        # After a VACUUM, the smaller file still holds every page.
        return self._size < self._pragma("page_count") * self._pragma("page_size")

    def _read_mode(self) -> bytes:
        if not self._bytes or self._bytes.closed:
            return b""
        self._bytes.seek(_MODE_OFFSET)
        return self._bytes.read(1)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._failing():
            self._check_in_place()
            with self._db:
                yield
            self._check_in_place()

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise LogError(f"The decision log {self.path.name} failed: {error}.") from None


def _row(decision: Decision) -> tuple[Any, ...]:
    request_id, when, model, latency_ms, *texts, name = decision
    return (
        request_id,
        when,
        f"{name}/{model}" if name else model,
        latency_ms,
        *map(json.dumps, texts),
    )


def _pinned(model: str) -> str:
    return model.rpartition("/")[2]


def _parse(text: str) -> Any:
    try:
        return from_json(text)  # Several times as fast as `json` on many probabilities.
    except ValueError:  # It refuses half a surrogate pair, which a name may hold.
        return json.loads(text)


def _side_file(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def _is_at(path: Path, opened: os.stat_result) -> bool:
    return path.exists() and os.path.samestat(path.stat(), opened)


def _report(question: Question, answer: Answer, value: Any) -> dict[str, Any]:
    """Check one question's feedback. A verdict is on the answer given, unless it names another."""
    allowed = ("label", "answer", "correct", "probability")
    if not isinstance(value, dict) or not value.keys() <= set(allowed):
        raise InputError('expected {"label": ...} or {"correct": true or false}')
    if value.get("label") is None and value.get("answer") is None:
        probabilities = read_answer(question, answer)
        given = option_value(question, probabilities.index(max(probabilities)))
        value = value | {"answer": {"index": given} if _is_ambiguous(question, given) else given}
    if told := [
        each for key in ("label", "answer") if _is_ambiguous(question, each := value.get(key))
    ]:
        raise InputError(
            f"{describe(told[0])} is one level's name and another's index. "
            f'Send {{"level": {told[0]}}} for the name, or {{"index": {told[0]}}}'
        )
    parse_feedback(question, value)
    return value


def _is_ambiguous(question: Question, value: Any) -> bool:
    """On a scale such as 1 to 5, a 4 may mean four stars or the fifth level."""
    if question.type != "score" or not isinstance(value, str | int | float):
        return False
    text, names = cell_text(value).strip(), question.descriptions
    return text in names and text in question.options and names.index(text) != int(text)
