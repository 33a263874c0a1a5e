"""A benchmark's results, each against its target."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orbitrt.errors import OrbitrtError
from orbitrt.files import write_file
from orbitrt.runtime.backends import choose_backend
from orbitrt.runtime.bundle import to_json


@dataclass(frozen=True)
class Finding:
    name: str
    summary: str
    met: bool
    figures: dict[str, Any]

    def __str__(self) -> str:
        return f"{'met   ' if self.met else 'MISSED'} {self.name}: {self.summary}"


def require_parts(chosen: Sequence[str], known: Collection[str]) -> None:
    if not chosen or set(chosen) - set(known):
        raise OrbitrtError(f"--only is {','.join(chosen)!r}: give any of {', '.join(known)}")


def write_measured(path: Path, **content: object) -> None:
    machine = {"machine": choose_backend().fingerprint(), "cores": len(os.sched_getaffinity(0))}
    write_file(path, to_json({"obtained": "measured", **machine, **content}))
