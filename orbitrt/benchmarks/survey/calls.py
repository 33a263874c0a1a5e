"""The Python calls, by turns with Ultralytics' fastest format, SAHI and ByteTrack."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from statistics import median

import numpy as np

from orbitrt.benchmarks.capture import time_tracking
from orbitrt.benchmarks.contestants import Ask, worker
from orbitrt.benchmarks.survey.material import INPUT_SIDE, SIDES, Material, drifting_boxes
from orbitrt.benchmarks.survey.table import Row
from orbitrt.data.dataset import load_dataset
from orbitrt.hardware.timer import take_turns, time_calls
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.detector import Detector
from orbitrt.runtime.tiling import plan_tiles

_OBJECTS, _ROUNDS, _FRAMES, _SETTLE_SECONDS = (0, 10, 100, 1000), 4, 15, 0.25
_TILED = ((1024, 10), (2048, 100), (4096, 0), (4096, 1000))


def _race(workers: Sequence[Ask], rounds: int = _ROUNDS, warm_up: int = 3) -> list[float]:
    def turn(ask: Ask) -> list[float]:
        time.sleep(_SETTLE_SECONDS)
        return ask("time", warm_up)

    turns = {str(side): partial(turn, ask) for side, ask in enumerate(workers)}
    return [timing.p50_ms for timing in take_turns(turns, rounds).values()]


class Calls:
    def __init__(self, material: Material, stack: ExitStack) -> None:
        self._material, self._sides = material, (material.ours, material.peers[-1])
        self._workers = [
            stack.enter_context(worker(c.python, material.folder)) for c in self._sides
        ]

    def _load(
        self, conf: float = Thresholds.conf, iou: float = Thresholds.iou, how: str = "whole"
    ) -> None:
        for ask, side in zip(self._workers, self._sides, strict=True):
            ask("load", side.model, side.variant, [INPUT_SIDE] * 2, conf, iou, how)

    def _hold(self, frame: np.ndarray, count: int) -> None:
        image = self._material.saved(frame, "frame.bmp")
        for ask in self._workers:
            ask("hold", [image] * count)

    def by_size(self) -> Iterator[Row]:
        self._load()
        for side in SIDES:
            self._hold(self._material.frame(side), _FRAMES)
            ours, theirs = _race(self._workers)
            yield Row("`detector(frame)`", f"{side}²", side**2, ours, "Ultralytics", theirs)

    def by_boxes(self) -> Iterator[Row]:
        """The threshold is lowered until so many boxes are left of a crowded frame."""
        frame, iou = self._material.crowd(1024, 64), 0.9
        with Detector(self._material.ours.model, 0, iou, max_detections=4096) as detector:
            scores = np.r_[detector(frame).scores, 0]
        self._hold(frame, _FRAMES)
        for count in (min(each, len(scores) - 1) for each in _OBJECTS):
            self._load(float(scores[count]) if count else 0.999, iou)
            ours, theirs = _race(self._workers)
            yield Row("The same, at 1024²", f"{count} boxes", count, ours, "Ultralytics", theirs)

    def tiled(self) -> Iterator[Row]:
        self._load(how="tiled")
        for side, objects in _TILED:
            self._hold(self._material.crowd(side, objects), 1)
            ours, theirs = _race(self._workers, 2, warm_up=int(side == _TILED[0][0]))
            # Tiles overlap, so it is their number that grows with the frame.
            tiles = len(plan_tiles(side, side, INPUT_SIDE, INPUT_SIDE))
            yield Row("`tile=True`", f"{side}², {objects} objects", tiles, ours, "SAHI", theirs)

    def tracked(self) -> Iterator[Row]:
        for objects in _OBJECTS[1:]:
            np.save(boxes := self._material.folder / "boxes.npy", drifting_boxes(objects, 60))
            for ask, side in zip(self._workers, self._sides, strict=True):
                ask("load_tracker", boxes, side is self._material.ours)
            ours, theirs = _race(self._workers)
            yield Row("`Tracker.update`", f"{objects} objects", objects, ours, "ByteTrack", theirs)
        for objects in _OBJECTS[1:]:
            ms = time_tracking(range(3), objects)[0].p50_ms
            yield Row("`Scene.update`, stereo", f"{objects} objects", objects, ms)

    def files(self) -> Iterator[Row]:
        datasets = self._material.datasets
        for times, folder in datasets.items():
            ms = median(time_calls(partial(load_dataset, folder), 3, 0))
            dataset = load_dataset(folder)
            yield Row(
                "`load_dataset`", f"{len(dataset.train) + len(dataset.val)} images", times, ms
            )
        with Detector(self._material.ours.model) as detector:
            frames = [self._material.frame(640)] * 100
            (ms,) = time_calls(lambda: list(detector.stream(frames)), 1, 1)
            yield Row("`detector.stream`", "100 frames of 640²", 0, ms)
            (ms,) = time_calls(lambda: list(detector.scan(datasets[1] / "val")), 1, 0)
            yield Row("`detector.scan`", f"{len(self._material.dataset.val)} images", 0, ms)
        with ExitStack() as stack, ThreadPoolExecutor(2) as pool:
            bundle = self._material.ours.model
            pair = [stack.enter_context(Detector(bundle, threads=1)) for _ in range(2)]
            (ms,) = time_calls(lambda: [*pool.map(lambda d: [*d.stream(frames)], pair)], 1, 1)
            yield Row("Two detectors, `threads=1`", "100 frames each", 0, ms)


def measure(material: Material) -> Iterator[Row]:
    with ExitStack() as stack:
        calls = Calls(material, stack)
        for rows in (calls.by_size, calls.by_boxes, calls.tiled, calls.tracked, calls.files):
            yield from rows()
