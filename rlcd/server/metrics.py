"""Prometheus metrics. No label holds anything that a client wrote."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

from rlcd.model.answering import REASONS
from rlcd.schema.content import as_text
from rlcd.server.roster import Roster
from rlcd.server.served import Served

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_BY_QUESTION = ("model", "question")
_BY_ANSWER = (*_BY_QUESTION, "answer")
_BY_REASON = (*_BY_QUESTION, "reason")

_Models = Mapping[str, Served]


class Metrics:
    """One server's registry. The models' figures are read at each scrape, from the current ones."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.registry = registry = CollectorRegistry()
        labels = ("route", "status", "model")
        requests = Counter("rlcd_requests", "Requests", labels, registry=registry)
        seconds = Histogram(
            "rlcd_request_seconds", "Time to respond", labels, registry=registry, buckets=_SECONDS
        )
        self._series = cache(lambda *labels: (requests.labels(*labels), seconds.labels(*labels)))
        self.unlogged = Counter("rlcd_unlogged", "Decisions not logged in time", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def record(self, route: str, status: int, model: str, seconds: float) -> None:
        """Count a finished request."""
        count, times = self._series(route, status, model)
        count.inc()
        times.observe(seconds)

    def collect(self) -> Iterator[Metric]:
        """Give the figures of the models in service."""
        models = self._roster.served
        info = InfoMetricFamily("rlcd_model", "The models in service", labels=["model"])
        for model, served in models.items():
            backend = served.model.scheduler.backend.description
            info.add_metric([model], {"name": served.pinned_name, "backend": backend})
        yield info
        yield from _load(models)
        yield from _in_service(models)
        yield from _in_training(models)


def _load(models: _Models) -> Iterator[Metric]:
    def family(kind: type, name: str, meaning: str, read: Callable[[Served], int]) -> Metric:
        made = kind(f"rlcd_{name}", meaning, labels=["model"])
        for model, served in models.items():
            made.add_metric([model], read(served))
        return made

    gauge, counter = GaugeMetricFamily, CounterMetricFamily
    yield family(gauge, "queue_tokens", "Tokens not yet answered", lambda s: s.batcher.queued)
    yield family(gauge, "queue_limit_tokens", "The queue's size", lambda s: s.batcher.queue_tokens)
    yield family(gauge, "cache_bytes", "The prefix cache", lambda s: s.model.scheduler.cache.nbytes)
    yield family(counter, "input_tokens", "Tokens of answered requests", lambda s: s.input_tokens)
    yield family(
        counter, "computed_tokens", "Tokens run", lambda s: s.model.scheduler.tokens_computed
    )


def _in_service(models: _Models) -> Iterator[Metric]:
    """Every series is there from the start, at zero, so that a rate sees its first answer."""
    answers = CounterMetricFamily("rlcd_answers", "Likeliest answers", labels=_BY_ANSWER)
    acted = CounterMetricFamily("rlcd_acted", "Answers marked x_act", labels=_BY_QUESTION)
    reasons = CounterMetricFamily("rlcd_reasons", "Other answers, by x_reason", labels=_BY_REASON)
    for model, served in models.items():
        own = served.model.questions
        for name, tally in served.tallies.items():
            labels = [model, as_text(name)]
            for answer in own[name].names if name else [""]:
                answers.add_metric([*labels, as_text(answer)], tally.answers[answer])
            acted.add_metric(labels, tally.acted)
            for reason in REASONS:
                if (reason == "new_question") == (not name):
                    reasons.add_metric([*labels, reason], tally.reasons[reason])
    yield from (answers, acted, reasons)


def _in_training(models: _Models) -> Iterator[Metric]:
    def family(name: str, meaning: str, labels: Sequence[str]) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"rlcd_training_{name}_ratio", meaning, labels=labels)

    labels = family("labels", "Shares of the training labels", _BY_ANSWER)
    answers = family("answers", "Shares of the answers on held-out rows", _BY_ANSWER)
    acted = family("acted", "The share of held-out rows marked x_act", _BY_QUESTION)
    reasons = family("reasons", "Shares of held-out rows, by x_reason", _BY_REASON)
    mixes = [(model, *each) for model, served in models.items() for each in served.training.items()]
    for model, name, mix in mixes:
        for gauge, shares in ((labels, mix.labels), (answers, mix.answers), (reasons, mix.reasons)):
            for key, share in (shares or {}).items():
                gauge.add_metric([model, as_text(name), as_text(key)], share)
        if mix.acted is not None:
            acted.add_metric([model, as_text(name)], mix.acted)
    yield from (labels, answers, acted, reasons)
