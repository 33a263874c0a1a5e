"""Arithmetic on boxes given as x1, y1, x2, y2 along the last axis. Everything broadcasts."""

import cv2
import numpy as np

from orbitrt.runtime.detections import Detections, Thresholds


def area(xyxy: np.ndarray) -> np.ndarray:
    return np.clip(xyxy[..., 2:] - xyxy[..., :2], 0, None).prod(axis=-1)


def intersect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate(corners, axis=-1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = area(intersect(a, b))
    return shared / np.maximum(area(a) + area(b) - shared, 1e-9)


def share_inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The part of `a` that lies in `b`."""
    return area(intersect(a, b)) / np.maximum(area(a), 1e-9)


def to_xywh(xyxy: np.ndarray) -> np.ndarray:
    xywh = xyxy.astype(np.float64)
    xywh[:, 2:] -= xywh[:, :2]
    return xywh


def suppress(candidates: Detections, thresholds: Thresholds) -> Detections:
    """Class-aware NMS over candidates that are sorted best first."""
    count = len(candidates)
    if count < 2:
        return candidates
    xywh = to_xywh(candidates.xyxy)
    if candidates.classes.any():
        # Moves the classes apart. In float64, since FP16 offsets overflow and FP32 ones round.
        xywh[:, 0] += candidates.classes * (float(np.ptp(candidates.xyxy)) + 1)
    ranks = np.arange(count, 0, -1, dtype=np.float32)
    kept = cv2.dnn.NMSBoxes(xywh, ranks, 0.0, thresholds.iou)  # type: ignore[arg-type]
    return candidates[np.asarray(kept)]
