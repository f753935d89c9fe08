"""A decision log in figures: each question's answers over time, beside its training data's."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

from rlcd.data.log import Log
from rlcd.evaluation.mix import Tally, answer_names, likeliest, training_mixes
from rlcd.model.folder import Folder
from rlcd.model.heads import Catalogue, KnownQuestion
from rlcd.progress import bar
from rlcd.schema.content import as_text
from rlcd.schema.questions import MAX_OPTIONS, Question, parse_questions

MOST_IDS = 100
"""Clients may make up ids without end, so only this many of the untrained ones are told apart."""

_UNITS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%Y-%m"}


@dataclass
class _Group:
    """The answers to one trained question, or to whatever else was asked under one id."""

    question: Question
    reworded: bool = False
    names: set[str] = field(default_factory=set)
    tallies: dict[datetime, Tally] = field(default_factory=lambda: defaultdict(Tally))


_Route = tuple[dict[datetime, Tally], dict[str, str]]
"""Where a question's answers are counted, and the names of its options there."""


class _Groups:
    def __init__(self, known: Mapping[str, KnownQuestion]) -> None:
        self._catalogue = Catalogue(known)
        self.trained = {name: _Group(each.question) for name, each in known.items()}
        self.others: dict[str, _Group] = {}
        self.further: dict[datetime, Tally] = defaultdict(Tally)

    def routes(self, questions: Any) -> dict[str, _Route]:
        parsed = parse_questions(questions, strict=False) if questions else {}
        return {name: self._route(name, question) for name, question in parsed.items()}

    def _route(self, name: str, question: Question) -> _Route:
        match = self._catalogue.find(question)
        names = answer_names(question, match)
        if match:
            return self.trained[match.name].tallies, names
        if name not in self.others and len(self.others) == MOST_IDS:
            return self.further, {}
        group = self.others.get(name) or self.others.setdefault(name, _Group(question))
        group.reworded = group.reworded or question.identity != group.question.identity
        if len(group.names) < MAX_OPTIONS:  # The options too may differ from request to request.
            group.names.update(names.values())
        return group.tallies, {k: v for k, v in names.items() if v in group.names}


def summarise(
    log: Log, model: Folder | None, unit: str | None, last: int, served_as: str = ""
) -> dict[str, Any]:
    """Give the figures of the `last` periods of one name's decisions, ready for JSON.

    The `unit` defaults to the shortest in which that many periods hold the whole log.
    """
    count, oldest, newest = log.extent(served_as)
    first = {each: _periods(each, newest, oldest, last)[0] for each in _UNITS}
    unit = unit or next((k for k, start in first.items() if start.timestamp() <= oldest), "month")
    period_of = lru_cache(64)(lambda hour: _start(unit, 3600 * hour))
    groups = _Groups(model.manifest.questions if model else {})
    served: dict[datetime, Counter[str]] = defaultdict(Counter)
    decisions = log.answers(served_as, first[unit].timestamp(), newest, groups.routes)
    for time, name, routes, answers in bar("Reading", count, "decisions", iterable=decisions):
        period = period_of(time // 3600)
        served[period][name] += 1
        for asked, answer in answers.items():
            tallies, names = routes[asked]
            tallies[period].add(answer, names.get(likeliest(answer)))

    periods = _periods(unit, newest, min(served, default=first[unit]).timestamp(), last)
    periods = periods if served else []
    mixes = dict(training_mixes(model)) if model else {}
    trained = [(name, each, mixes[name]._asdict()) for name, each in groups.trained.items()]
    others = [(name, each, None) for name, each in groups.others.items()]
    return {
        "served_as": served_as or None,
        "by": unit,
        "periods": [
            {"start": each.strftime(_UNITS[unit]), "decisions": served[each].total()}
            | {"models": dict(served[each])}
            for each in periods
        ],
        "earlier_decisions": max(0, count - sum(each.total() for each in served.values())),
        "questions": [
            {"id": name, "instructions": as_text(group.question.instructions)}
            | {"reworded": group.reworded, "training": training}
            | {"periods": [_shares(group.tallies[each], group.question) for each in periods]}
            for name, group, training in trained + others
            if group.tallies
        ],
        "further_answers": sum(each.answers.total() for each in groups.further.values()),
    }


def _shares(tally: Tally, question: Question) -> dict[str, Any]:
    if not (count := tally.answers.total()):
        return {"count": 0, "answers": None, "acted": None, "reasons": None}
    named = dict.fromkeys(question.names, 0) | {
        k: n for k, n in tally.answers.items() if k is not None
    }
    return {
        "count": count,
        "answers": {name: n / count for name, n in named.items()},
        "acted": tally.acted / count,
        "reasons": {reason: n / count for reason, n in tally.reasons.items()},
    }


def _periods(unit: str, newest: float, oldest: float, most: int) -> list[datetime]:
    """Give the starts of the periods from `oldest` to `newest`, or of the last `most` of them."""
    starts = [_start(unit, newest)]
    while len(starts) < most and starts[-1].timestamp() > oldest:
        starts.append(_start(unit, starts[-1].timestamp() - 1))
    return starts[::-1]


def _start(unit: str, time: float) -> datetime:
    hour = datetime.fromtimestamp(time // 3600 * 3600, UTC)
    day = hour.replace(hour=0)
    week, month = day - timedelta(day.weekday()), day.replace(day=1)
    return {"hour": hour, "day": day, "week": week, "month": month}[unit]
