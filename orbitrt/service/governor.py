"""The deadline governor: which variant runs the next frame."""

import heapq
import statistics
from collections import deque
from collections.abc import Sequence
from typing import get_args

from orbitrt.runtime.bundle import Bundle, Variant
from orbitrt.runtime.network import Precision

# Shares of the deadline. The gap between them is the hysteresis.
_STEP_DOWN_AT, _AIM_AT = 0.92, 0.8
_WINDOW_FRAMES, _LATEST_FRAMES, _FRAMES_TO_STEP_UP = 100, 3, 30
_LEAST_GAIN = 0.9
_FIRST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 2.0, 64.0
_COOLING_SECONDS, _COOL_BY_CELSIUS = 10.0, 10.0


def _richness(variant: Variant) -> tuple[int, int]:
    network = variant.network
    return network.height * network.width, -get_args(Precision).index(variant.precision)


def cheaper_variants(bundle: Bundle, first: Variant) -> list[Variant]:
    """Those with a smaller input or a lower precision, the most accurate first."""
    cheaper = (each for each in bundle.manifest.variants if _richness(each) < _richness(first))
    return sorted(cheaper, key=_richness, reverse=True)


class Governor:
    """`seconds` is each rung's usual time, the most accurate first."""

    def __init__(self, seconds: Sequence[float], deadline: float, hot_celsius: float) -> None:
        self.ladder = [0]
        for rung, each in enumerate(seconds):
            if each <= _LEAST_GAIN * seconds[self.ladder[-1]]:
                self.ladder.append(rung)
        self._usual = [seconds[rung] for rung in self.ladder]
        self._deadline, self._hot_celsius = deadline, hot_celsius
        self._level, self._moved_at, self._went_up = 0, float("-inf"), False
        self._hold, self._is_hot = _FIRST_HOLD_SECONDS, False
        self._recent: deque[float] = deque(maxlen=_WINDOW_FRAMES)

    @property
    def rung(self) -> int:
        return self.ladder[self._level]

    def _forecast(self, seconds: float, level: int) -> float:
        return seconds * self._usual[level] / self._usual[self._level]

    def _move(self, level: int, now: float) -> None:
        if level > self._level and self._went_up:
            # A step up that did not last makes the next one wait twice as long.
            lasted = now - self._moved_at > _LONGEST_HOLD_SECONDS
            self._hold = (
                _FIRST_HOLD_SECONDS if lasted else min(2 * self._hold, _LONGEST_HOLD_SECONDS)
            )
        self._level, self._moved_at, self._went_up = level, now, level < self._level
        self._recent.clear()

    def observe(self, seconds: float, now: float) -> str | None:
        """Take in a frame's latency. Returns the reason, if the rung has changed."""
        self._recent.append(seconds)
        if len(self._recent) < 2:
            return None
        # One slow frame is no trend, but two in a hundred are more than may miss.
        recent, slow = list(self._recent), heapq.nlargest(2, self._recent)[1]
        lower = range(self._level + 1, len(self.ladder))
        if lower and slow > _STEP_DOWN_AT * self._deadline:
            latest = statistics.median_low(recent[-_LATEST_FRAMES:])
            fits = (n for n in lower if self._forecast(latest, n) <= _AIM_AT * self._deadline)
            self._move(next(fits, lower[-1]), now)
            return f"frames take up to {slow * 1e3:.1f} ms"
        is_settled = len(recent) >= _FRAMES_TO_STEP_UP and now - self._moved_at >= self._hold
        if self._level and is_settled and not self._is_hot:
            usual, above = statistics.median(recent), self._level - 1
            is_safe = self._forecast(slow, above) <= _STEP_DOWN_AT * self._deadline
            if is_safe and self._forecast(usual, above) <= _AIM_AT * self._deadline:
                self._move(above, now)
                return f"frames take only {usual * 1e3:.1f} ms"
        return None

    def feel(self, celsius: float, now: float) -> str | None:
        """Take in the board's temperature, likewise."""
        too_hot = celsius >= self._hot_celsius
        self._is_hot = too_hot or (self._is_hot and celsius > self._hot_celsius - _COOL_BY_CELSIUS)
        if (
            too_hot
            and self._level + 1 < len(self.ladder)
            and now - self._moved_at >= _COOLING_SECONDS
        ):
            self._move(self._level + 1, now)
            return f"the board is at {celsius:.0f} C"
        return None
