"""Arithmetic on boxes given as x1, y1, x2, y2 along the last axis. Everything broadcasts."""

import cv2
import numpy as np

from orbitrt.runtime.detections import Detections, Thresholds


def area(xyxy: np.ndarray) -> np.ndarray:
    return np.maximum(xyxy[..., 2] - xyxy[..., 0], 0) * np.maximum(xyxy[..., 3] - xyxy[..., 1], 0)


def shared_area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def intersect(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return np.concatenate(corners, axis=-1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = shared_area(a, b)
    return shared / np.maximum(area(a) + area(b) - shared, 1e-9)


def share_inside(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The part of `a` that lies in `b`."""
    return shared_area(a, b) / np.maximum(area(a), 1e-9)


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
