"""The one place where results and events get their ids and go to every output."""

import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from orbitrt.service.memory import Shot
from orbitrt.service.messages import Answer
from orbitrt.service.metrics import Metrics
from orbitrt.service.records import Event, Result, as_line, printable

log = logging.getLogger(__name__)

_RECENT_RESULTS, _RECENT_EVENTS = 200, 50
_GOOD_NEWS = {"started", "serving", "source_back", "source_ended", "governor", "stopped"}


class Telemetry:
    """Used on the event loop alone. Each list of outputs holds functions that return at once."""

    def __init__(self, deadline_ms: float | None = None) -> None:
        self.run, self.last_id, self.metrics = secrets.token_hex(4), 0, Metrics()
        self._deadline_ms = deadline_ms or float("inf")
        self.to_lines: list[Callable[[bytes, bool], None]] = []
        """Given each record as JSON, and whether it is an event."""
        self.to_events: list[Callable[[Event], None]] = []
        self.to_results: list[Callable[[Result, Shot, Answer], None]] = []
        self.troubles: dict[str, str] = {}
        """What is wrong now, by its subject."""
        self.dropped: Counter[str] = Counter()
        self.results: deque[Result] = deque(maxlen=_RECENT_RESULTS)
        self.events: deque[Event] = deque(maxlen=_RECENT_EVENTS)

    def result(
        self,
        shot: Shot,
        answer: Answer,
        pair: int | None = None,
        boxes: list[dict[str, Any]] | None = None,
        conjunctions: list[dict[str, Any]] | None = None,
    ) -> Result:
        age, found = time.monotonic() - shot.captured, answer.found
        self.last_id += 1
        result = Result(
            source=printable(shot.source),
            frame=shot.frame,
            detections=boxes or found.to_json(answer.model.names),
            run=self.run,
            id=self.last_id,
            captured=round(time.time() - age, 6),
            age_ms=round(age * 1e3, 3),
            latency_ms=round(answer.seconds * 1e3, 3),
            engine=answer.engine,
            overflow=found.overflow,
            late=age * 1e3 > self._deadline_ms,
            pair=pair,
            conjunctions=conjunctions,
        )
        line = as_line(result)
        for send in self.to_lines:
            send(line, False)
        for take in self.to_results:
            take(result, shot, answer)
        self.results.append(result)
        self.metrics.age.observe(age)
        self.metrics.latency.observe(answer.seconds)
        if result.late:
            self.metrics.late.inc()
        return result

    def event(
        self, kind: str, detail: str, first: int | None = None, last: int | None = None
    ) -> None:
        event = Event(kind, printable(detail), self.run, round(time.time(), 6), first, last)
        line = as_line(event)
        for send in self.to_lines:
            send(line, True)
        for take in self.to_events:
            take(event)
        self.events.append(event)
        self.metrics.events.labels(kind).inc()
        log.log(logging.INFO if kind in _GOOD_NEWS else logging.WARNING, "%s: %s", kind, detail)

    def trouble(self, subject: str, kind: str, detail: str) -> None:
        """An event for something that lasts, said once however often it is found."""
        if self.troubles.get(subject) != printable(detail):
            self.troubles[subject] = printable(detail)
            self.event(kind, detail)

    def suspect(self, first: int, why: str) -> None:
        if first <= self.last_id:
            detail = f"results {first} to {self.last_id} may be wrong: {why}"
            self.event("suspect", detail, first, self.last_id)

    def drop(self, reason: str, count: int = 1) -> None:
        if count > 0:
            self.dropped[reason] += count
            self.metrics.dropped.labels(reason).inc(count)
