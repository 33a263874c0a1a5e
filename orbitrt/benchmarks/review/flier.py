"""The process under test, so that it can be started cold, weighed and slowed on its own."""

import itertools
import json
import math
import socket
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from orbitrt.errors import OrbitrtError, one_line
from orbitrt.hardware.timer import time_calls
from orbitrt.runtime.bundle import Bundle
from orbitrt.runtime.detector import Detector
from orbitrt.service import child
from orbitrt.service.governor import Governor

_REFERENCE_STEPS = 200_000


class Engines:
    """Its public methods are what `Flier.ask` may call."""

    def load(self, bundle: str, variants: list[str], backend: str, frames: str) -> None:
        opened = Bundle.open(Path(bundle))
        self._detectors = {
            name: Detector(opened, variant=name, backend=backend) for name in variants
        }
        self._frames = itertools.cycle(list(np.load(frames).values()))

    def back_to_back(self, variant: str, count: int, warm_up: int) -> list[float]:
        detector = self._detectors[variant]
        return time_calls(lambda: detector(next(self._frames)), count, warm_up)

    def stages(self, variant: str, count: int) -> dict[str, float]:
        runs = [self._detectors[variant].time_stages(next(self._frames)) for _ in range(count)]
        return {stage: float(np.median([run[stage] for run in runs])) for stage in runs[0]}

    def govern(self, ladder: list[str], usual_ms: list[float], deadline_ms: float) -> None:
        self._ladder = ladder
        self._governor = Governor([ms / 1e3 for ms in usual_ms], deadline_ms / 1e3, math.inf)

    def settle(self, count: int) -> None:
        for _ in range(count):
            self.paced(None, 1, 1)

    def paced(self, variant: str | None, count: int, period_ms: float) -> dict[str, Any]:
        """Frames timed from when they were due. With no variant, the governor chooses."""
        start, period, frame = time.monotonic(), period_ms / 1e3, 0
        ages, used = [], Counter[str]()
        while frame < count:
            time.sleep(max(start + frame * period - time.monotonic(), 0))
            name, began = variant or self._ladder[self._governor.rung], time.monotonic()
            self._detectors[name](next(self._frames))
            now = time.monotonic()
            if variant is None:
                self._governor.observe(now - began, now)
            ages.append((now - start - frame * period) * 1e3)
            used[name] += 1
            frame = max(frame + 1, int((now - start) / period))  # the newest, as the service takes
        return {"ages_ms": ages, "used": used}

    def reference(self) -> float:
        """The milliseconds of a loop that only a slower clock can slow."""
        return time_calls(lambda: sum(step * step for step in range(_REFERENCE_STEPS)), 1, 0)[0]

    def peak_megabytes(self) -> float:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    child.die_with_parent()
    link, engines = socket.socket(fileno=int(sys.argv[1])), Engines()
    for line in link.makefile():
        method, *arguments = json.loads(line)
        try:
            answer = {"value": getattr(engines, method)(*arguments)}
        except OrbitrtError as error:
            answer = {"error": one_line(error)}
        link.sendall(json.dumps(answer).encode() + b"\n")


class Flier:
    def __init__(self) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            self.process = child.spawn(__name__, [theirs.fileno()])
        self._answers = self._link.makefile()

    def ask(self, *call: str | float | Sequence[object] | None) -> Any:
        self._link.sendall(json.dumps(call).encode() + b"\n")
        answer = json.loads(self._answers.readline() or '{"error": "the process under test died"}')
        if "error" in answer:
            raise OrbitrtError(answer["error"])
        return answer["value"]

    def close(self) -> None:
        child.end(self.process)
        self._answers.close()
        self._link.close()
