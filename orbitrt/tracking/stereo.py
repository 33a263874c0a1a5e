"""Left and right boxes matched under the epipolar constraint, and where they are in space."""

from dataclasses import dataclass

import numpy as np

from orbitrt.tracking.calibration import Eye, StereoRig
from orbitrt.tracking.matching import match, near_pairs

# A box's centre is this uncertain: in pixels, and as a share of the box's side.
DETECTED_NOISE, REFINED_NOISE = (0.5, 0.03), (0.25, 0.001)
_SIZE_NOISE, _GATE, _LEAST_PARALLAX, _EDGE_PIXELS = 0.2, 16.0, 3.0, 1.0
# How much a track's last range counts in choosing among boxes that all fit the geometry.
_MOST_FOR_MEMORY, _RANGE_NOISE = 6.0, 0.1
# From a box's corners to the x and y of the middle of its left, right, top and bottom sides.
_X, _Y, _CORNERS = (0.5, 0, 0.5, 0), (0, 0.5, 0, 0.5), np.eye(4)
_MIDDLES_OF_SIDES = np.column_stack(
    [_CORNERS[0], _Y, _CORNERS[2], _Y, _X, _CORNERS[1], _X, _CORNERS[3]]
)
_OUTWARD_PARTS = np.array([[0, 5], [2, 7]])


@dataclass(frozen=True, eq=False)
class Sightings:
    """Which left box goes with which right, and each pair's centre, covariance and radius."""

    left: np.ndarray
    right: np.ndarray
    positions: np.ndarray
    covariances: np.ndarray
    radii: np.ndarray


class _Rays:
    """Directions in the world, to a sphere's centre: off the axis, that is not its box's centre."""

    def __init__(
        self,
        eye: Eye,
        xyxy: np.ndarray,
        axes: np.ndarray,
        size: tuple[int, int],
        noise: tuple[float, float],
    ) -> None:
        xyxy = np.asarray(xyxy, float)
        edges = eye.undistort((xyxy @ _MIDDLES_OF_SIDES).reshape(-1, 4, 2)).reshape(-1, 8)
        starts, ends = np.arctan(edges.T[_OUTWARD_PARTS])
        flat = np.tan((starts + ends) / 2)
        length = np.sqrt(1 + (flat * flat).sum(0))
        self.directions = (flat.T @ eye.rotation[:2] + eye.rotation[2]) / length[:, None]
        # The longer side, since a shadow shortens the other.
        self.sines = (
            (np.sin((ends - starts) / 2) * np.sqrt(1 + flat * flat) / length).max(0).clip(1e-9)
        )
        self.noise = noise[0] / eye.matrix[0, 0] + 2 * noise[1] * self.sines
        along, first, second = (self.directions @ axes.T).T
        self.reach = np.hypot(first, second)
        self.bearing, self.plane = np.arctan2(self.reach, along), np.arctan2(second, first)
        x1, y1, x2, y2 = xyxy.T
        room = np.minimum(np.minimum(x1, y1), np.minimum(size[1] - x2, size[0] - y2))
        self.plane[room < _EDGE_PIXELS] = np.nan  # the frame has cut it, so its centre is unknown


class Stereo:
    def __init__(self, rig: StereoRig, noise: tuple[float, float] = DETECTED_NOISE) -> None:
        self._noise = noise
        self._rig, across = rig, rig.right.centre - rig.left.centre
        self._baseline = float(np.linalg.norm(across))
        along = across / self._baseline
        sideways = np.cross(along, rig.left.rotation[2])
        sideways /= np.linalg.norm(sideways)
        self._axes = np.array([along, np.cross(sideways, along), sideways])

    def _match(
        self, left: _Rays, right: _Rays, expected: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that have a range."""
        widest = np.sqrt(_GATE) * np.hypot(left.noise, right.noise.max()) / left.reach
        rows, columns = near_pairs(left.plane, widest, right.plane)
        variance = left.noise[rows] ** 2 + right.noise[columns] ** 2
        apart = (left.plane[rows] - right.plane[columns]) * left.reach[rows]
        # By the law of sines, one object has the same sine over reach in both cameras.
        growth = np.log(left.sines / left.reach)[rows] - np.log(right.sines / right.reach)[columns]
        surprise = apart * apart / variance + growth * growth / _SIZE_NOISE**2
        parallax = right.bearing[columns] - left.bearing[rows]
        is_ranged = parallax * np.abs(parallax) > _LEAST_PARALLAX**2 * variance
        fits = (surprise < _GATE) & (is_ranged | (parallax * parallax < _GATE * variance))
        if expected is not None:
            to_it = (expected - self._rig.right.centre) @ self._axes.T
            usual = (np.arctan2(np.hypot(*to_it.T[1:]), to_it[:, 0]) - left.bearing)[rows]
            change = (parallax - usual) / (_RANGE_NOISE * usual + 1e-9)
            surprise += np.fmin(change * change, _MOST_FOR_MEMORY)
        chosen = match(rows, columns, (_GATE + _MOST_FOR_MEMORY - surprise) * fits)
        chosen = chosen[is_ranged[chosen]]
        return rows[chosen], columns[chosen]

    def locate(
        self,
        left_xyxy: np.ndarray,
        right_xyxy: np.ndarray,
        size: tuple[int, int],
        expected: np.ndarray | None = None,
    ) -> Sightings:
        """A pair with too little disparity to tell from none is left out: it has no range.

        `size` is the frames' height and width. `expected` is a position or NaN for each left box.
        """
        if not len(left_xyxy) or not len(right_xyxy):
            none = np.empty(0, int)
            return Sightings(none, none, np.empty((0, 3)), np.empty((0, 3, 3)), np.empty(0))
        eyes = self._rig.left, self._rig.right
        left, right = (
            _Rays(e, xyxy, self._axes, size, self._noise)
            for e, xyxy in zip(eyes, (left_xyxy, right_xyxy), strict=True)
        )
        rows, columns = self._match(left, right, expected)
        scale = self._baseline / np.sin(right.bearing[columns] - left.bearing[rows])
        ranges = scale * right.reach[columns], scale * left.reach[rows]
        # The point nearest to both rays, each weighted by how well it is known at that range.
        information, pull, radii = np.zeros((len(rows), 3, 3)), np.zeros((len(rows), 3)), 0.0
        for eye, rays, chosen, distance in zip(
            eyes, (left, right), (rows, columns), ranges, strict=True
        ):
            ray = rays.directions[chosen]
            across = (np.eye(3) - ray[:, :, None] * ray[:, None]) / (
                (rays.noise[chosen] * distance) ** 2
            )[:, None, None]
            information, pull = information + across, pull + across @ eye.centre
            radii = radii + rays.sines[chosen] * distance / 2
        covariances = np.linalg.inv(information)
        return Sightings(
            rows, columns, (covariances @ pull[..., None])[..., 0], covariances, np.asarray(radii)
        )
