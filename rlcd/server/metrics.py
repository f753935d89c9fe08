"""Prometheus metrics. No label holds anything that a client wrote."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

from rlcd.server.served import Served

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """One server's registry. The model's figures are read at each scrape, from the current one."""

    def __init__(self, current: Callable[[], Served]) -> None:
        self._current = current
        self.registry = registry = CollectorRegistry()
        labels = ("route", "status")
        self._requests = Counter("rlcd_requests", "Requests", labels, registry=registry)
        self._seconds = Histogram(
            "rlcd_request_seconds", "Time to respond", labels, registry=registry, buckets=_SECONDS
        )
        self.tokens = Counter("rlcd_input_tokens", "Tokens of answered requests", registry=registry)
        self.unlogged = Counter("rlcd_unlogged", "Decisions not logged in time", registry=registry)
        ProcessCollector(registry=registry)
        registry.register(self)

    def record(self, route: str, status: int, seconds: float) -> None:
        """Count a finished request."""
        self._requests.labels(route, status).inc()
        self._seconds.labels(route, status).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        """Give the figures of the model in service."""
        served = self._current()
        batcher, scheduler = served.batcher, served.model.scheduler
        about = {"name": served.pinned_name, "backend": scheduler.backend.description}
        yield InfoMetricFamily("rlcd_model", "The model in service", about)
        yield GaugeMetricFamily(
            "rlcd_queue_tokens", "Tokens accepted and unanswered", batcher.queued
        )
        yield GaugeMetricFamily("rlcd_queue_limit_tokens", "The queue's size", batcher.queue_tokens)
        yield GaugeMetricFamily("rlcd_cache_bytes", "The prefix cache", scheduler.cache.nbytes)
        yield CounterMetricFamily(
            "rlcd_computed_tokens", "Tokens run through the model", scheduler.tokens_computed
        )
