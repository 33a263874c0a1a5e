"""For large sensors: between full frames, detect only on crops around the expected boxes."""

from dataclasses import replace

import numpy as np

from orbitrt.runtime.boxes import share_inside, shared_area, suppress
from orbitrt.runtime.detections import Detections, Thresholds
from orbitrt.runtime.detector import Detector

_ROOM_PIXELS, _ROOM_SHARE, _EDGE_PIXELS = 16, 0.5, 2
_SAME_OBJECT = Thresholds(iou=0.5)


def _with_room(boxes: np.ndarray) -> np.ndarray:
    room = _ROOM_PIXELS + _ROOM_SHARE * (boxes[:, 2:] - boxes[:, :2])
    return np.hstack([boxes[:, :2] - room, boxes[:, 2:] + room])


def windows(
    expected: np.ndarray, frame: tuple[int, ...], input_size: tuple[int, int]
) -> np.ndarray:
    """As few as one pass finds, each of the input's size unless its object needs more."""
    limit, least, chosen = np.array(frame[1::-1]), np.array(input_size[::-1]), []
    wanted = _with_room(expected).clip(0, np.tile(limit, 2))
    wanted = wanted[(wanted[:, 2:] > wanted[:, :2]).all(1)]
    while len(wanted):
        size = np.minimum(np.maximum(least, np.ceil(wanted[0, 2:] - wanted[0, :2])), limit)
        start = np.round((wanted[0, :2] + wanted[0, 2:] - size) / 2).clip(0, limit - size)
        chosen.append(np.r_[start, start + size])
        wanted = wanted[1:][share_inside(wanted[1:], chosen[-1]) < 1]
    return np.array(chosen, int).reshape(-1, 4)


def detect_around(detector: Detector, frame: np.ndarray, expected: np.ndarray | None) -> Detections:
    """With None, in the whole frame."""
    if expected is None:
        return detector(frame)
    image, network = detector.camera.develop(frame), detector.variant.network
    parts = [Detections.empty()]
    for window in windows(expected, image.shape, (network.height, network.width)):
        found = detector(image[window[1] : window[3], window[0] : window[2]])
        found = replace(found, xyxy=found.xyxy + np.tile(window[:2], 2).astype(np.float32))
        is_seam = window != (0, 0, *image.shape[1::-1])
        parts.append(found[~((np.abs(found.xyxy - window) < _EDGE_PIXELS) & is_seam).any(1)])
    merged = Detections.merge(parts)
    merged = merged[shared_area(merged.xyxy[:, None], _with_room(expected)).sum(1) > 0]
    return suppress(merged[np.argsort(-merged.scores, kind="stable")], _SAME_OBJECT)
