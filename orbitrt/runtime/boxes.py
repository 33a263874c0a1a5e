"""Arithmetic on boxes given as x1, y1, x2, y2 along the last axis. Everything broadcasts."""

import cv2
import numpy as np

from orbitrt.runtime.detections import Detections, Thresholds

# OpenCV's NMS compares each box with all that it has kept, which is quicker below these.
_CROWD, _CROWD_SHARE = 200, 1 / 16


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


def spans_of(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each i with each j from `starts[i]` up to `stops[i]`."""
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + np.repeat(stops - counts.cumsum(), counts)


def _survivors_in_a_crowd(xywh: np.ndarray, limit: float) -> np.ndarray | None:
    """Greedy NMS that compares only neighbours. None if most boxes are that."""
    order = np.argsort(xywh[:, 0])
    x, y, width, height = xywh[order].T.copy()
    # A box overlaps another by more than the limit only if it starts this near to it.
    starts = np.arange(1, len(x) + 1)
    stops = np.searchsorted(x, x + (1 - limit) * width, "right").clip(starts)
    if (stops - starts).sum() > len(x) ** 2 * _CROWD_SHARE:
        return None
    left, right = spans_of(starts, stops)
    below = y[right] - np.repeat(y, stops - starts)
    is_near = np.abs(below) * limit <= np.repeat((1 - limit) * height, stops - starts)
    pairs = order[left[is_near]], order[right[is_near]]
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    are_rivals = iou(xyxy[pairs[0]], xyxy[pairs[1]]) > limit
    better, worse = np.minimum(*pairs)[are_rivals], np.maximum(*pairs)[are_rivals]
    is_kept = np.ones(len(x), bool)
    while len(better):  # a box with no better rival left is kept, and its own rivals go
        is_sure = np.ones(len(x), bool)
        is_sure[worse] = False
        is_kept[worse[is_sure[better]]] = False
        is_open = is_kept[better] & is_kept[worse]
        better, worse = better[is_open], worse[is_open]
    return np.flatnonzero(is_kept)


def suppress(candidates: Detections, thresholds: Thresholds) -> Detections:
    """Class-aware NMS over candidates that are sorted best first."""
    count = len(candidates)
    if count < 2:
        return candidates
    xywh = to_xywh(candidates.xyxy)
    if candidates.classes.any():
        # Moves the classes apart. In float64, since FP16 offsets overflow and FP32 ones round.
        xywh[:, 0] += candidates.classes * (float(np.ptp(candidates.xyxy)) + 1)
    if count >= _CROWD and (kept := _survivors_in_a_crowd(xywh, thresholds.iou)) is not None:
        return candidates[kept]
    ranks = np.arange(count, 0, -1, dtype=np.float32)
    return candidates[np.asarray(cv2.dnn.NMSBoxes(xywh, ranks, 0.0, thresholds.iou))]  # type: ignore[arg-type]
