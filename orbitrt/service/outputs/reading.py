"""Stored results, on the ground: a log or a file of packets, with the suspect ones marked."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orbitrt.service.outputs.logbook import read_log
from orbitrt.service.outputs.packets import read_packets


def _records(path: Path) -> Iterator[dict[str, Any]]:
    if path.is_dir() or path.suffix.lower() == ".jsonl":
        yield from read_log(path)
    else:
        with path.open("rb") as file:
            yield from read_packets(file)


def read_results(*paths: Path) -> Iterator[dict[str, Any]]:
    """Every record in order. It reads twice, since a result is withdrawn only after it is given."""
    withdrawn: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for record in (record for path in paths for record in _records(path)):
        if record.get("event") == "suspect" and {"run", "first", "last"} <= record.keys():
            bisect.insort(withdrawn[record["run"]], (record["first"], record["last"]))
    for record in (record for path in paths for record in _records(path)):
        if "id" in record and (spans := withdrawn.get(record.get("run", ""))):
            before = bisect.bisect(spans, (record["id"] + 1,))
            if before and record["id"] <= spans[before - 1][1]:
                record["suspect"] = True
        yield record
