"""The one result type, and the thresholds that select what goes into it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orbitrt.errors import OrbitrtError

# NMS is quadratic, so this cap on what enters it is what bounds its time.
MAX_CANDIDATES = 4096


@dataclass(frozen=True)
class Thresholds:
    conf: float = 0.25
    iou: float = 0.7
    max_detections: int = 1024

    def __post_init__(self) -> None:
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if not 0 <= value <= 1:
                raise OrbitrtError(f"{name} is {value}: give a value from 0 to 1")
        if not 1 <= self.max_detections <= MAX_CANDIDATES:
            raise OrbitrtError(
                f"max_detections is {self.max_detections}: give 1 to {MAX_CANDIDATES}"
            )


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes as parallel arrays, best first. `overflow` says that weaker ones were left out."""

    xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    overflow: bool = False

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.xyxy.shape != (count, 4) or self.classes.shape != (count,):
            raise ValueError(
                f"{count} scores need xyxy of shape {(count, 4)} and classes of shape {(count,)}, "
                f"not {self.xyxy.shape} and {self.classes.shape}"
            )

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32))

    @classmethod
    def merge(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(
            np.concatenate([part.xyxy for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.classes for part in parts]),
            any(part.overflow for part in parts),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: np.ndarray | slice) -> "Detections":
        return Detections(self.xyxy[index], self.scores[index], self.classes[index], self.overflow)

    def matches(self, other: "Detections", *, pixels: float, score: float) -> bool:
        return (
            self.overflow == other.overflow
            and np.array_equal(self.classes, other.classes)
            and np.allclose(self.xyxy, other.xyxy, 0, pixels)
            and np.allclose(self.scores, other.scores, 0, score)
        )

    def to_json(self, names: Sequence[str]) -> list[dict[str, Any]]:
        boxes = self.xyxy.astype(np.float64).round(2).tolist()
        return [
            {"xyxy": box, "score": round(score, 4), "class": index, "name": names[index]}
            for box, score, index in zip(
                boxes, self.scores.tolist(), self.classes.tolist(), strict=True
            )
        ]
