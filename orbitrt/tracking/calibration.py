"""A stereo rig's calibration, from OpenCV's or ROS's files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from orbitrt.errors import OrbitrtError, one_line
from orbitrt.files import read_text

# The usual five rounds fall short at the edge of a wide lens. OpenCV 4 has its own name for this.
_undistort_points: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
_UNTIL = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 0.001
_DISTORTIONS = (5, 4, 8, 12, 14)


@dataclass(frozen=True, eq=False)
class Eye:
    """A point p in the world is `rotation @ (p - centre)` to this camera."""

    matrix: np.ndarray
    distortion: np.ndarray
    rotation: np.ndarray
    centre: np.ndarray
    is_fisheye: bool = False

    def undistort(self, pixels: np.ndarray) -> np.ndarray:
        """x / z and y / z of points whose pixels are counted from the frame's corner."""
        points = pixels.reshape(-1, 1, 2) - 0.5  # calibrations count from the first pixel's centre
        if self.is_fisheye:
            return cv2.fisheye.undistortPoints(points, self.matrix, self.distortion).reshape(
                pixels.shape
            )
        flat = _undistort_points(
            points, self.matrix, self.distortion, R=None, P=None, criteria=_UNTIL
        )
        return flat.reshape(pixels.shape)


@dataclass(frozen=True, eq=False)
class StereoRig:
    """`size` is the height and width that it was calibrated at, if its files say."""

    left: Eye
    right: Eye
    size: tuple[int, int] | None = None


class _File:
    def __init__(self, path: Path) -> None:
        self.path, text = path, read_text(path).replace("\r\n", "\n").lstrip()
        if not text.startswith(("%YAML", "<", "{")):  # ROS writes no header
            text = f"%YAML:1.0\n{text}"
        try:
            self._storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        except (cv2.error, SystemError) as error:
            cause = re.sub(r".*error: ", "", one_line(error.__cause__ or error))
            raise OrbitrtError(f"{path}: not an OpenCV or ROS camera file: {cause}") from error

    def node(self, *names: str) -> cv2.FileNode | None:
        return next((n for n in map(self._storage.getNode, names) if not n.empty()), None)

    def numbers(self, *names: str) -> np.ndarray | None:
        if (node := self.node(*names)) is None:
            return None
        data = node.getNode("data") if node.isMap() else node
        items = [data.at(index) for index in range(data.size())] if data.isSeq() else [data]
        values = np.array([i.real() if i.isReal() or i.isInt() else np.nan for i in items])
        if not np.isfinite(values).all():
            raise OrbitrtError(f"{self.path}: {names[0]} holds something that is no number")
        return values


def _needed(files: Sequence[_File], sizes: Sequence[int], *names: str) -> np.ndarray:
    where = " and ".join(str(file.path) for file in files)
    for file in files:
        if (values := file.numbers(*names)) is not None:
            if values.size not in sizes:
                raise OrbitrtError(
                    f"{file.path}: {names[0]} has {values.size} numbers, not {sizes[0]}"
                )
            return values
    raise OrbitrtError(
        f"{where}: no {names[0]}: give OpenCV's stereo calibration, or ROS's two files"
    )


def _rotation(files: Sequence[_File], *names: str) -> np.ndarray:
    values = _needed(files, (9, 3), *names)
    rotation = values.reshape(3, 3) if values.size == 9 else cv2.Rodrigues(values)[0]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-3) or np.linalg.det(rotation) < 0:
        raise OrbitrtError(f"{files[0].path}: {names[0]} is not a rotation")
    return rotation


def _from_opencv(files: Sequence[_File]) -> list[Eye]:
    turn, shift = _rotation(files, "R"), _needed(files, (3,), "T")
    poses = (np.eye(3), np.zeros(3)), (turn, -turn.T @ shift)
    return [
        Eye(
            _needed(files, (9,), f"M{n}", f"K{n}", f"cameraMatrix{n}").reshape(3, 3),
            _needed(files, _DISTORTIONS, f"D{n}", f"distCoeffs{n}"),
            *pose,
        )
        for n, pose in enumerate(poses, 1)
    ]


def _from_ros(files: Sequence[_File]) -> list[Eye]:
    """Each file turns its camera to a rectified frame, in which the two lie along an axis."""
    if len(files) != 2:
        raise OrbitrtError(
            f"{files[0].path}: ROS has a file for each camera: give left, then right"
        )
    eyes, to_left = [], _rotation(files[:1], "rectification_matrix")
    for file in files:
        projection = _needed([file], (12,), "projection_matrix").reshape(3, 4)
        model = file.node("distortion_model")
        eye = Eye(
            _needed([file], (9,), "camera_matrix").reshape(3, 3),
            _needed([file], _DISTORTIONS, "distortion_coefficients"),
            _rotation([file], "rectification_matrix").T @ to_left,
            -to_left.T @ np.linalg.lstsq(projection[:, :3], projection[:, 3], rcond=None)[0],
            model is not None and model.string() in ("equidistant", "fisheye"),
        )
        eyes.append(eye)
    if eyes[0].centre.any():
        raise OrbitrtError(f"{files[0].path}: it is the right camera's file: give left, then right")
    return eyes


def load_rig(paths: Sequence[Path]) -> StereoRig:
    """Lengths keep the files' unit, which must be metres. The world is the left camera's frame,
    unless `R_world` and `T_world` take a world point p to `R_world @ p + T_world` in it."""
    files = [_File(path) for path in paths]
    eyes = _from_ros(files) if files[0].node("projection_matrix") else _from_opencv(files)
    baseline = float(np.linalg.norm(eyes[1].centre))
    if not 0.005 <= baseline <= 20 or min(eye.matrix.diagonal().min() for eye in eyes) <= 0:
        raise OrbitrtError(
            f"{paths[-1]}: its cameras are {baseline:g} apart, or have no focal length: "
            "give a baseline of 0.005 to 20, in metres"
        )
    if any(file.node("R_world", "T_world") for file in files):
        turn, shift = _rotation(files, "R_world"), _needed(files, (3,), "T_world")
        eyes = [
            Eye(
                e.matrix, e.distortion, e.rotation @ turn, turn.T @ (e.centre - shift), e.is_fisheye
            )
            for e in eyes
        ]
    size = None
    if any(file.node("image_height") for file in files):
        height, width = (
            int(_needed(files, (1,), f"image_{side}")[0]) for side in ("height", "width")
        )
        size = height, width
    return StereoRig(eyes[0], eyes[1], size)
