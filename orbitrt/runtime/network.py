"""What the runtime must know about a graph: its input, and how to read its two outputs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from orbitrt.errors import EngineError
from orbitrt.runtime.boxes import suppress
from orbitrt.runtime.detections import MAX_CANDIDATES, Detections, Thresholds

Precision = Literal["fp32", "fp16", "int8"]
INPUT, BOXES, SCORES = "images", "boxes", "scores"
# A CPU graph may take this too, and gives zeros for the boxes of a level with no score above it.
FLOOR = "floor"

IMPOSSIBLE_OUTPUT = "the engine gave a NaN, or a score above 1: check it with `orbitrt build`"


@dataclass(frozen=True)
class Network:
    """Every graph has the outputs `boxes` [1, cells, 4 * bins] and `scores` [1, cells, classes].

    With `strides`, the graph ends before its decode: cells run over each level row by row,
    `scores` are logits, and `boxes` are the distances to the four sides in cells (as logits over
    `bins` whole distances when there are several). Without, the graph decodes for itself, to
    corners in pixels and probabilities.
    """

    height: int
    width: int
    channels: int
    classes: int
    strides: tuple[int, ...] = ()
    bins: int = 1
    needs_nms: bool = True

    @property
    def decodes_itself(self) -> bool:
        return not self.strides

    def describe(self) -> str:
        head = f"cut before its decode, strides {self.strides}" if self.strides else "decode kept"
        return (
            f"{self.height}x{self.width}, {'mono' if self.channels == 1 else 'colour'}, "
            f"{self.classes} class{'es' if self.classes > 1 else ''}, {head}, "
            f"{'NMS in the runtime' if self.needs_nms else 'no NMS needed'}"
        )

    @cached_property
    def anchors(self) -> np.ndarray:
        """For each cell: its centre x and y in pixels, and its stride."""
        levels = [np.empty((0, 3))]
        for stride in self.strides:
            y, x = np.mgrid[: self.height // stride, : self.width // stride].reshape(2, -1) + 0.5
            levels.append(np.stack([x, y, np.ones_like(x)], axis=1) * stride)
        return np.concatenate(levels).astype(np.float32)

    def score_floor(self, conf: float) -> np.float32:
        """`conf` in the units of the `scores` output, so that no losing score is decoded."""
        if self.decodes_itself:
            return np.float32(conf)
        if conf in (0, 1):
            return np.float32(math.inf if conf else -math.inf)
        return np.float32(math.log(conf / (1 - conf)))

    def corners(self, boxes: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Decode these cells of the `boxes` output to corners in input pixels."""
        sides = np.asarray(boxes[cells], np.float32)
        if self.decodes_itself:
            return sides
        if self.bins > 1:
            logits = sides.reshape(-1, 4, self.bins)
            weights = np.exp(logits - logits.max(axis=2, keepdims=True))
            sides = (weights * np.arange(self.bins, dtype=np.float32)).sum(2) / weights.sum(2)
        anchors = self.anchors[cells]
        sides *= anchors[:, 2:]
        return np.concatenate([anchors[:, :2] - sides[:, :2], anchors[:, :2] + sides[:, 2:]], 1)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.decodes_itself else 1 / (1 + np.exp(-np.maximum(scores, -80)))

    def decode(self, boxes: np.ndarray, scores: np.ndarray, thresholds: Thresholds) -> Detections:
        """Turn one frame's outputs, without their batch axis, into boxes in input pixels."""
        scores = np.asarray(scores, np.float32)
        # Written as "not below", so that a NaN is selected and noticed rather than read as sky.
        hits = np.flatnonzero(~(scores <= self.score_floor(thresholds.conf)))
        if not hits.size:
            return Detections.empty()
        cells, classes = np.divmod(hits, self.classes)
        if self.needs_nms and self.classes > 1:
            cells = np.unique(cells)
            classes = scores[cells].argmax(axis=1)
        values = scores[cells, classes]
        if not values.max() <= (1 if self.decodes_itself else math.inf):
            raise EngineError(IMPOSSIBLE_OUTPUT)

        best = np.argsort(-values, kind="stable")[:MAX_CANDIDATES]
        xyxy = self.corners(boxes, cells[best])
        found = Detections(xyxy, self.probabilities(values[best]), classes[best].astype(np.int32))
        has_area = xyxy[:, 2:] > xyxy[:, :2]
        if not has_area.all():
            if np.isnan(xyxy).any():
                raise EngineError(IMPOSSIBLE_OUTPUT)
            found = found[has_area[:, 0] & has_area[:, 1]]
        if self.needs_nms:
            found = suppress(found, thresholds)
        if len(values) <= MAX_CANDIDATES and len(found) <= thresholds.max_detections:
            return found
        found = found[: thresholds.max_detections]
        return Detections(found.xyxy, found.scores, found.classes, overflow=True)
