"""What /metrics tells Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from .engine import Engine

_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)


class Metrics:
    def __init__(self, engine: Engine | None) -> None:
        self._engine = engine
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(self)
        self.requests = Counter(
            "qfuse_requests", "Requests; 499 is a disconnect", ["path", "status"], registry=registry
        )
        self.tokens = Counter("qfuse_tokens", "Tokens of requests", ["kind"], registry=registry)
        self.first_token = Histogram(
            "qfuse_first_token_seconds",
            "From a prompt to its first token",
            buckets=_SECONDS,
            registry=registry,
        )
        self.answer = Histogram(
            "qfuse_answer_seconds",
            "From a prompt to its last token",
            buckets=_SECONDS,
            registry=registry,
        )

    def collect(self) -> Iterator[Metric]:
        if not self._engine:
            return
        load = self._engine.load
        yield GaugeMetricFamily("qfuse_running", "Answers under way", load.running)
        yield GaugeMetricFamily("qfuse_waiting", "Answers that wait for their turn", load.waiting)
        yield GaugeMetricFamily("qfuse_free_tokens", "Of the cache", load.free_tokens)
        yield GaugeMetricFamily("qfuse_kept_tokens", "Of finished answers", load.kept_tokens)
        yield CounterMetricFamily("qfuse_passes", "Batches that were evaluated", load.passes)
        yield CounterMetricFamily("qfuse_put_back", "Answers that lost their pages", load.put_back)
