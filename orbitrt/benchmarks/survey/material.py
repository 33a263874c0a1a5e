"""What the survey's jobs work on: both sides' engines, frames, and datasets of two sizes."""

import json
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from orbitrt.benchmarks.contestants import Contestant, copy_as_one_class
from orbitrt.data.dataset import Dataset
from orbitrt.runtime.frames import read_image

SIDES, INPUT_SIDE, MULTIPLES = (256, 640, 1024, 2048, 4096), 320, (1, 10)
_CELL, _KINDS = 128, 64


@dataclass(frozen=True)
class Material:
    """`peers` are Ultralytics' checkpoint and then its exports, the fastest last."""

    ours: Contestant
    peers: list[Contestant]
    dataset: Dataset
    folder: Path

    def frame(self, side: int) -> np.ndarray:
        return cv2.resize(read_image(self.dataset.val[0].image), (side, side))

    def saved(self, frame: np.ndarray, name: str) -> Path:
        cv2.imwrite(str(path := self.folder / name), frame)
        return path

    def crowd(self, side: int, objects: int) -> np.ndarray:
        """So many of the dataset's pictures, made small, on a grid in a black sky."""
        cells = [cv2.resize(read_image(s.image), (_CELL, _CELL)) for s in self.dataset.val[:_KINDS]]
        frame, across = np.zeros((side, side, 3), np.uint8), side // _CELL
        for number, place in enumerate(np.random.default_rng(0).permutation(across**2)[:objects]):
            y, x = (_CELL * each for each in divmod(place, across))
            frame[y : y + _CELL, x : x + _CELL] = np.atleast_3d(cells[number % len(cells)])
        return frame

    @cached_property
    def datasets(self) -> dict[int, Path]:
        """The folder of each multiple of the dataset, which the peer may write its caches in."""
        folders = {times: self.folder / f"data-{times}" for times in MULTIPLES}
        for split, samples in (("train", self.dataset.train), ("val", self.dataset.val)):
            copy_as_one_class(samples, originals := self.folder / split)
            for times, folder in folders.items():
                (folder / split).mkdir(parents=True)
                for file in originals.iterdir():
                    for copy in range(times):
                        (folder / split / f"{copy}-{file.name}").hardlink_to(file)
        for folder in folders.values():
            splits = {split: str(folder / split) for split in ("train", "val")}
            (folder / "data.yaml").write_text(json.dumps({**splits, "names": ["object"]}))
        return folders


def drifting_boxes(objects: int, frames: int) -> np.ndarray:
    """Boxes of 24 px, as many to the megapixel whatever their number."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 128 * math.sqrt(objects), (objects, 2))
    centres = starts + np.multiply.outer(np.arange(frames), rng.normal(0, 2, starts.shape))
    return np.concatenate([centres, centres + 24], 2) + rng.normal(0, 0.3, (frames, objects, 4))
