"""The answers that a prediction job has got so far, so that no row is asked twice."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from rlcd import storage
from rlcd.errors import RlcdError
from rlcd.schema.answers import Answer
from rlcd.schema.examples import Example
from rlcd.schema.questions import Questions

# An exclusive lock lets the write-ahead log work without shared memory, so on a network disk too.
_SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS answers (request BLOB PRIMARY KEY, answers TEXT NOT NULL);
"""


class AnswerStore:
    """Answers by a digest of their state and questions. It holds no rows. Threads may share it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._lock = database, threading.Lock()
        self._awaited: set[bytes] = set()
        self._asked: tuple[Questions | None, str] = None, ""

    def has(self, row: Example) -> bool:
        """Say whether a row has its answers."""
        return self._text(self._digest(row)) is not None

    def get(self, row: Example) -> dict[str, Answer] | None:
        """Give a row's answers, if it has any yet."""
        text = self._text(self._digest(row))
        return None if text is None else json.loads(text)

    def put(self, row: Example, answers: Mapping[str, Answer]) -> None:
        """Keep a row's answers. They outlast this process from now on."""
        key, text = self._digest(row), json.dumps(answers)
        with self._lock:
            self._database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", [key, text])
            self._awaited.discard(key)

    def unanswered(self, rows: Iterable[Example]) -> Iterator[Example]:
        """Give the rows that are still to ask, with only the first of any exact copies."""
        for row in rows:
            if (key := self._digest(row)) not in self._awaited and self._text(key) is None:
                self._awaited.add(key)
                yield row

    def _text(self, key: bytes) -> str | None:
        with self._lock:
            query = "SELECT answers FROM answers WHERE request = ?"
            found = self._database.execute(query, [key]).fetchone()
        return found and found[0]

    def _digest(self, row: Example) -> bytes:
        questions, asked = self._asked
        if row.questions is not questions:  # Most rows have the very questions of the one before.
            asked = repr([(name, question.key) for name, question in row.questions.items()])
            self._asked = row.questions, asked
        return hashlib.blake2b(f"({row.state!r}, {asked})".encode(), digest_size=16).digest()


@contextmanager
def open_store(path: Path, keep: bool) -> Iterator[AnswerStore]:
    """Open or start a store. It stays if it holds answers, and the job fails or wants it kept."""
    with storage.drafting(path):
        try:
            database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            with closing(database):
                database.executescript(_SETUP)
                wanted = True
                try:
                    yield AnswerStore(database)
                    wanted = keep
                finally:
                    if not (wanted and database.execute("SELECT 1 FROM answers").fetchone()):
                        database.close()
                        path.unlink(missing_ok=True)
        except sqlite3.Error as error:
            advice = "Run the command again, and if that fails too, delete this file first."
            raise RlcdError(f"{path}: cannot keep the answers: {error}. {advice}") from None
