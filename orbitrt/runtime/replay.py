"""Golden frames replayed on a running engine, to catch weights that have changed in memory."""

import statistics
import time
import zlib
from collections.abc import Callable

import numpy as np

from orbitrt.runtime import golden
from orbitrt.runtime.backends import Route
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.letterbox import with_channels
from orbitrt.runtime.pipeline import Outputs

# Dark sky leaves many channels silent, and a silent channel hides its weights.
_BLOTCHED_FRAMES = 2
_NOISE_ALLOWANCE = 4
# A flip in a float's low bits changes one INT8 rounding in many frames, so it takes many to see it.
SHIFTED_FRAMES = 250

RawOutputs = Callable[[np.ndarray], Outputs]


def _distance(first: Outputs, second: Outputs) -> float:
    return float(np.max([np.abs(a - b).max() for a, b in zip(first, second, strict=True)]))


class Replay:
    """An engine that repeats itself exactly, as nearly all do, must go on doing so to the bit."""

    def __init__(self, slot: EngineSlot, route: Route, raw_outputs: RawOutputs) -> None:
        network, self._raw_outputs = slot.variant.network, raw_outputs
        # In colour, or a Bayer camera would take a mono frame for its own.
        real = [with_channels(frame, 3) for frame in slot.golden_frames()]
        self.frames = [*real, *golden.blotches(network, _BLOTCHED_FRAMES, seed=1)]
        self._recorded, seconds = [], []
        for frame in self.frames:
            start = time.perf_counter()
            self._recorded.append(raw_outputs(frame))
            seconds.append(time.perf_counter() - start)
        self.seconds = statistics.median(seconds)
        expected = slot.bundle.read(slot.variant.graphs[route.graph].golden_outputs)
        golden.check(network, expected, self._recorded[: len(real)])
        self._tolerance = _NOISE_ALLOWANCE * _distance(
            raw_outputs(self.frames[-1]), self._recorded[-1]
        )
        self._digests: dict[int, int] = {}

    def _shifted(self, number: int) -> np.ndarray:
        frame = self.frames[number % len(self.frames)]
        return np.roll(frame, np.random.default_rng(number).integers(1, frame.shape[:2]), (0, 1))

    def passes(self, number: int, raw_outputs: RawOutputs | None = None) -> bool:
        """Numbers past `frames` are shifted copies, whose first answer is kept as the right one."""
        run = raw_outputs or self._raw_outputs
        if number < len(self.frames):
            return _distance(run(self.frames[number]), self._recorded[number]) <= self._tolerance
        boxes, scores = run(self._shifted(number))
        digest = zlib.crc32(boxes.tobytes(), zlib.crc32(scores.tobytes()))
        return self._digests.setdefault(number, digest) == digest or self._tolerance > 0
