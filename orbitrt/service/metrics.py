"""The service's counters, in Prometheus' form."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_BUCKETS = [2 ** (half / 2) / 1e3 for half in range(-1, 23)]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"orbitrt_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"orbitrt_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"orbitrt_{name}", meaning, registry=registry, buckets=_BUCKETS)

        self.latency = histogram("latency_seconds", "From a frame's turn to its boxes.")
        self.age = histogram("age_seconds", "From a frame's capture to its result.")
        self.late = counter("late", "Results that were older than the deadline.")
        self.dropped = counter("dropped", "Frames or records that were left out.", "reason")
        self.events = counter("events", "Faults, repairs and changes.", "event")
        self.refused = counter("refused_requests", "HTTP errors.", "status")
        self._checks = counter("golden_checks", "Golden frames that were replayed and passed.")
        self._check_seconds = counter("golden_seconds", "The time that they took.")
        self.state = gauge("state", "1 for the service's present state.", "state")
        self.watts = gauge("watts", "Absent without a sensor.", "sensor")
        self.celsius = gauge("celsius", "Absent without a sensor.", "sensor")

    def checked(self, seconds: float) -> None:
        self._checks.inc()
        self._check_seconds.inc(seconds)
