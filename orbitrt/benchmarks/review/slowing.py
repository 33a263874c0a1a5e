"""Slower clocks: a Jetson's real ones, or elsewhere a process that is stopped part of the time."""

import signal
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from orbitrt.benchmarks.review.flier import Flier
from orbitrt.benchmarks.review.report import Obtained
from orbitrt.hardware.clocks import Clocks

# Far shorter than a frame, so that each frame is slowed alike.
_PERIOD_SECONDS = 0.001
_TRIES, _CLOSE_ENOUGH = 5, 0.03
_PAIRS = 21  # a shared host's speed can jump by 70% for several pairs together


class Slower(Protocol):
    obtained: Obtained

    @contextmanager
    def to(self, shares: Mapping[str, float]) -> Iterator[dict[str, float]]:
        """Yields the shares that were reached, by a check of its own."""
        yield {}


class RealClocks:
    obtained: Obtained = "measured"

    def __init__(self, clocks: Clocks) -> None:
        self._clocks = clocks

    @contextmanager
    def to(self, shares: Mapping[str, float]) -> Iterator[dict[str, float]]:
        try:
            yield self._clocks.slow_to(shares)
        finally:
            self._clocks.restore()


class StopAndGo:
    """One CPU does all the work here, so it is slowed as far as the slowest of the clocks."""

    obtained: Obtained = "emulated"

    def __init__(self, flier: Flier) -> None:
        self._flier, self._duties = flier, {1.0: 1.0}

    @contextmanager
    def _running_for(self, duty: float) -> Iterator[None]:
        done, send = threading.Event(), self._flier.process.send_signal

        def cycle() -> None:
            while not done.is_set():
                start = time.perf_counter()
                time.sleep(duty * _PERIOD_SECONDS)
                send(signal.SIGSTOP)
                # In proportion to how long it really ran, since a sleep overshoots.
                ran = min(time.perf_counter() - start, 4 * _PERIOD_SECONDS)
                time.sleep(ran * (1 - duty) / duty)
                send(signal.SIGCONT)

        if duty >= 1:
            yield
            return
        (cycler := threading.Thread(target=cycle)).start()
        try:
            yield
        finally:
            done.set()
            cycler.join()

    def _share_at(self, duty: float) -> float:
        """Free and slowed by turns, since the machine's own speed drifts."""
        ratios = []
        for _ in range(_PAIRS):
            free = self._flier.ask("reference")
            with self._running_for(duty):
                ratios.append(free / self._flier.ask("reference"))
        return statistics.median(ratios)

    def _duty_for(self, share: float) -> float:
        if share not in self._duties:
            duty = share
            for _ in range(_TRIES):
                error = share / self._share_at(duty)
                duty = min(duty * error, 0.99)
                if abs(error - 1) < _CLOSE_ENOUGH:
                    break
            self._duties[share] = duty
        return self._duties[share]

    @contextmanager
    def to(self, shares: Mapping[str, float]) -> Iterator[dict[str, float]]:
        duty = self._duty_for(min(shares.values()))
        reached = self._share_at(duty)
        with self._running_for(duty):
            yield dict.fromkeys(shares, reached)
