"""For large sensors: between full frames, detect only on crops around the expected boxes."""

from dataclasses import replace

import numpy as np

from orbitrt.runtime.boxes import share_inside, suppress
from orbitrt.runtime.detections import Detections, Thresholds
from orbitrt.runtime.detector import Detector

_ROOM_PIXELS, _ROOM_SHARE, _EDGE_PIXELS = 16, 0.5, 2
_SAME_OBJECT = Thresholds(iou=0.5)


def windows(
    expected: np.ndarray, frame: tuple[int, ...], input_size: tuple[int, int]
) -> np.ndarray:
    """As few as one pass finds, each of the input's size unless its object needs more."""
    limit, least, chosen = np.array(frame[1::-1]), np.array(input_size[::-1]), []
    room = _ROOM_PIXELS + _ROOM_SHARE * (expected[:, 2:] - expected[:, :2])
    wanted = np.hstack([expected[:, :2] - room, expected[:, 2:] + room]).clip(0, np.tile(limit, 2))
    wanted = wanted[(wanted[:, 2:] > wanted[:, :2]).all(1)]
    while len(wanted):
        size = np.minimum(np.maximum(least, np.ceil(wanted[0, 2:] - wanted[0, :2])), limit)
        start = np.round((wanted[0, :2] + wanted[0, 2:] - size) / 2).clip(0, limit - size)
        chosen.append(np.r_[start, start + size])
        wanted = wanted[1:][share_inside(wanted[1:], chosen[-1]) < 1]
    return np.array(chosen, int).reshape(-1, 4)


def detect_around(detector: Detector, frame: np.ndarray, expected: np.ndarray) -> Detections:
    image, network, parts = (
        detector.camera.develop(frame),
        detector.variant.network,
        [Detections.empty()],
    )
    for window in windows(expected, image.shape, (network.height, network.width)):
        found = detector(image[window[1] : window[3], window[0] : window[2]])
        found = replace(found, xyxy=found.xyxy + np.tile(window[:2], 2).astype(np.float32))
        is_seam = window != (0, 0, *image.shape[1::-1])
        parts.append(found[~((np.abs(found.xyxy - window) < _EDGE_PIXELS) & is_seam).any(1)])
    merged = Detections.merge(parts)
    return suppress(merged[np.argsort(-merged.scores, kind="stable")], _SAME_OBJECT)
