"""Outputs that need a frame's pixels: crops for the downlink, and the page's live picture."""

import asyncio
import heapq
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from orbitrt.errors import OrbitrtError
from orbitrt.files import write_file
from orbitrt.runtime.drawing import to_bytes
from orbitrt.service.memory import Shot
from orbitrt.service.messages import Answer
from orbitrt.service.records import Result
from orbitrt.service.telemetry import Telemetry

_MARGIN, _LEAST_MARGIN, _LONGEST_CROP_SIDE, _LONGEST_PICTURE_SIDE = 0.25, 8, 256, 960
_CROP_NAME = re.compile(r"(\d{5})-[0-9a-f]{8}-\d+-\d+\.(jpg|png)")
_CROPS_A_FRAME, _RECOUNT_SECONDS = 16, 10


@dataclass(frozen=True)
class Snapshot:
    result: Result
    answer: Answer
    pixels: np.ndarray

    def developed(self) -> np.ndarray:
        return self.answer.model.camera.develop(self.pixels)


class Snapshots:
    """Copies a frame only while someone is waiting for one."""

    def __init__(self, telemetry: Telemetry) -> None:
        self._next: asyncio.Future[Snapshot] | None = None
        self._least_score = -1.0
        telemetry.to_results.append(self._offer)

    def _offer(self, result: Result, shot: Shot, answer: Answer) -> None:
        if self._next is not None and answer.found.scores.max(initial=0) > self._least_score:
            pixels = shot.place.pixels.copy()
            if shot.is_intact():
                self._next.set_result(Snapshot(result, answer, pixels))
                self._next = None

    async def next(self, least_score: float = -1.0) -> Snapshot:
        self._least_score = least_score
        self._next = self._next or asyncio.get_running_loop().create_future()
        return await asyncio.shield(self._next)


def _at_most(image: np.ndarray, side: int) -> np.ndarray:
    if (scale := side / max(image.shape[:2])) >= 1:
        return image
    size = [max(round(length * scale), 1) for length in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def as_picture(snapshot: Snapshot) -> tuple[bytes, tuple[int, ...]]:
    """A JPEG for a screen, and the height and width of the frame that it shows."""
    image = snapshot.developed()
    small = to_bytes(_at_most(image, _LONGEST_PICTURE_SIDE), snapshot.answer.model.camera)
    return cv2.imencode(".jpg", small)[1].tobytes(), image.shape[:2]


def _cut(snapshot: Snapshot) -> Iterator[tuple[int, str, np.ndarray]]:
    image, found, result = snapshot.developed(), snapshot.answer.found, snapshot.result
    suffix = "jpg" if image.dtype == np.uint8 else "png"  # which keeps a deep camera's counts
    for number, box in enumerate(found.xyxy[:_CROPS_A_FRAME]):
        margin = np.maximum(_MARGIN * (box[2:] - box[:2]), _LEAST_MARGIN)
        x1, y1, x2, y2 = np.r_[box[:2] - margin, box[2:] + margin].clip(0).astype(int)
        rank = round(result.detections[number]["score"] * 1e4)
        name = f"{rank:05}-{result.run}-{result.id}-{number}.{suffix}"
        yield rank, name, _at_most(image[y1:y2, x1:x2], _LONGEST_CROP_SIDE)


class Crops:
    """The best-scored crops that fit the budget. Deleting files makes room again."""

    def __init__(self, folder: Path, budget: int, telemetry: Telemetry) -> None:
        self._folder, self._budget, self._telemetry = folder, budget, telemetry
        self._snapshots = Snapshots(telemetry)
        self._kept: list[tuple[int, str, int]] = []  # a heap of rank, name and size
        self._used, self._least_score = 0, 0.0

    def _count(self) -> None:
        kept = []
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if match := _CROP_NAME.fullmatch(path.name):
                    kept.append((int(match[1]), path.name, path.stat().st_size))
        self._kept, self._used = sorted(kept), sum(size for *_, size in kept)
        self._least_score = 0.0
        self._make_room(0, 10**5)

    def _make_room(self, size: int, rank: int) -> bool:
        """Nothing is deleted unless what ranks lower is enough."""
        worse, freed = [], 0
        while self._used - freed + size > self._budget and self._kept and self._kept[0][0] < rank:
            worse.append(heapq.heappop(self._kept))
            freed += worse[-1][2]
        fits = self._used - freed + size <= self._budget
        for each in worse:
            if fits:
                (self._folder / each[1]).unlink(missing_ok=True)
                self._used -= each[2]
            else:
                heapq.heappush(self._kept, each)
        if not fits and self._kept:
            self._least_score = self._kept[0][0] / 1e4
        return fits

    def _keep(self, snapshot: Snapshot) -> None:
        for rank, name, crop in _cut(snapshot):
            encoded = cv2.imencode(Path(name).suffix, crop)[1].tobytes()
            if self._make_room(len(encoded), rank):
                write_file(self._folder / name, encoded)
                heapq.heappush(self._kept, (rank, name, len(encoded)))
                self._used += len(encoded)

    async def keep_cropping(self) -> None:
        loop, count_at = asyncio.get_running_loop(), 0.0
        while True:
            try:
                if loop.time() >= count_at:
                    count_at = loop.time() + _RECOUNT_SECONDS
                    await asyncio.to_thread(self._count)
                with suppress(asyncio.TimeoutError):
                    wanted = self._snapshots.next(self._least_score)
                    await asyncio.to_thread(
                        self._keep, await asyncio.wait_for(wanted, _RECOUNT_SECONDS)
                    )
                    self._telemetry.troubles.pop("crops", None)
            except (OrbitrtError, OSError):
                self._telemetry.trouble("crops", "storage_failed", f"{self._folder}: cannot write")
