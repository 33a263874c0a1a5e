"""The one timer. Rivals take turns, so that a drifting clock speed falls on all of them alike."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np


@dataclass(frozen=True)
class Timing:
    samples_ms: tuple[float, ...]

    @property
    def p50_ms(self) -> float:
        return float(np.median(self.samples_ms))

    @property
    def p99_ms(self) -> float:
        return float(np.percentile(self.samples_ms, 99))


def time_calls(call: Callable[[], object], count: int, warm_up: int = 5) -> list[float]:
    """Milliseconds for each of `count` calls."""
    samples = []
    for _ in range(warm_up + count):
        start = time.perf_counter()
        call()
        samples.append((time.perf_counter() - start) * 1e3)
    return samples[warm_up:]


def take_turns(rivals: Mapping[str, Callable[[], list[float]]], rounds: int) -> dict[str, Timing]:
    """Collect each rival's samples in turn. The order reverses every round."""
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(rounds):
        for name in list(rivals)[:: -1 if number % 2 else 1]:
            samples[name] += rivals[name]()
    return {name: Timing(tuple(values)) for name, values in samples.items()}


def time_interleaved(
    calls: Mapping[str, Callable[[], object]], rounds: int = 6, count: int = 20
) -> dict[str, Timing]:
    return take_turns({n: partial(time_calls, call, count) for n, call in calls.items()}, rounds)
