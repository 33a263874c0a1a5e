"""Boxes drawn on a frame, for a person to look at."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from orbitrt.files import write_file
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import Detections
from orbitrt.runtime.frames import DRAWN_SUFFIX, VIDEO_SUFFIXES, Frame

_COLOURS = [(80, 220, 60), (40, 170, 255), (255, 180, 60), (220, 100, 255), (80, 240, 240)]


def to_bytes(image: np.ndarray, camera: Camera) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    return (camera.tone_curve * 255).round().astype(np.uint8)[image]


def draw(frame: np.ndarray, found: Detections, names: Sequence[str], camera: Camera) -> np.ndarray:
    image = to_bytes(camera.develop(frame), camera)
    canvas = np.broadcast_to(np.atleast_3d(image)[..., :3], (*image.shape[:2], 3)).copy()
    thickness = max(round(max(canvas.shape) / 600), 1)
    for box, score, index in zip(found.xyxy, found.scores, found.classes, strict=True):
        x1, y1, x2, y2 = box.round().astype(int).tolist()
        colour = _COLOURS[index % len(_COLOURS)]
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness)
        origin = x1, max(y1 - 4 * thickness, 12 * thickness)
        label = f"{names[index]} {score:.2f}"
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(canvas, label, origin, font, 0.5 * thickness, colour, thickness, cv2.LINE_AA)
    return canvas


def draw_as_jpeg(
    frame: np.ndarray, found: Detections, names: Sequence[str], camera: Camera
) -> bytes:
    return cv2.imencode(".jpg", draw(frame, found, names, camera))[1].tobytes()


class Album:
    """A folder of drawn frames, in which no two frames share a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._taken: set[str] = set()

    def add(self, frame: Frame, found: Detections, names: Sequence[str], camera: Camera) -> None:
        is_video = frame.source.suffix.lower() in VIDEO_SUFFIXES
        stem = frame.source.stem + (f"-{frame.index:06}" if frame.index or is_video else "")
        name = f"{stem}-{len(self._taken)}" if stem in self._taken else stem
        self._taken.add(name)
        encoded = draw_as_jpeg(frame.pixels, found, names, camera)
        write_file(self._folder / f"{name}{DRAWN_SUFFIX}", encoded)
