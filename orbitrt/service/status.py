"""The service's health, as `/status` gives it."""

import time
from typing import Literal

import msgspec
import numpy as np

from orbitrt.service.records import Event
from orbitrt.service.supervisor import Supervisor
from orbitrt.service.telemetry import Telemetry

State = Literal["ok", "degraded", "down", "stopping"]
_RECENT_SECONDS = 10


class Vitals(msgspec.Struct):
    """None means not measured."""

    watts: float | None = None
    power_sensor: str | None = None
    celsius: float | None = None


class Status(msgspec.Struct):
    """The rate and the latencies are of the last 200 results, within the last 10 seconds."""

    state: State
    troubles: list[str]
    run: str
    engine: str | None
    worker: int | None
    results: int
    dropped: dict[str, int]
    rate_hz: float
    p50_ms: float | None
    p99_ms: float | None
    vitals: Vitals
    events: list[Event]


def status_of(
    supervisor: Supervisor, telemetry: Telemetry, vitals: Vitals, *, is_stopping: bool
) -> Status:
    shift, troubles, now = supervisor.shift, list(telemetry.troubles.values()), time.time()
    recent = [each for each in telemetry.results if 0 <= now - each.captured < _RECENT_SECONDS]
    latencies = [each.latency_ms for each in recent]
    p50, p99 = np.percentile(latencies, (50, 99)).round(3).tolist() if recent else (None, None)
    state: State = "down" if shift is None else "degraded" if troubles else "ok"
    return Status(
        state="stopping" if is_stopping else state,
        troubles=troubles,
        run=telemetry.run,
        engine=shift.engine if shift else None,
        worker=shift.link.process.pid if shift else None,
        results=telemetry.last_id,
        dropped=dict(telemetry.dropped),
        rate_hz=round(len(recent) / (now - recent[0].captured), 2) if len(recent) > 1 else 0,
        p50_ms=p50,
        p99_ms=p99,
        vitals=vitals,
        events=list(telemetry.events),
    )
