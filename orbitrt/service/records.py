"""What the service says: results and events, the same in the log, the stream and over HTTP."""

from typing import Any

import msgspec

LOG_FORMAT = 1


class Result(msgspec.Struct, omit_defaults=True, gc=False):
    """`run` changes with each start of the service, and `id` counts that run's results from 1."""

    source: str
    frame: int
    detections: list[dict[str, Any]]
    run: str
    id: int
    captured: float
    age_ms: float
    latency_ms: float
    engine: str
    overflow: bool = False
    late: bool = False
    pair: int | None = None
    conjunctions: list[dict[str, Any]] | None = None


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """`first` and `last` are the ids of the results that a "suspect" event withdraws."""

    event: str
    detail: str
    run: str
    time: float
    first: int | None = None
    last: int | None = None


def as_line(record: object) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def printable(text: str) -> str:
    """A file's name may hold bytes that are not text, and JSON cannot."""
    return text.encode(errors="backslashreplace").decode()
