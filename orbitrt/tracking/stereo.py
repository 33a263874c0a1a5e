"""Left and right boxes matched under the epipolar constraint, and where they are in space."""

from dataclasses import dataclass

import numpy as np

from orbitrt.tracking.calibration import Eye, StereoRig
from orbitrt.tracking.matching import match

# A box's centre is this uncertain: in pixels, and as a share of the box's side.
_NOISE_PIXELS, _NOISE_SHARE = 0.5, 0.03
_SIZE_NOISE, _GATE, _LEAST_PARALLAX, _EDGE_PIXELS = 0.2, 16.0, 3.0, 1.0
# How much a track's last range counts in choosing among boxes that all fit the geometry.
_MOST_FOR_MEMORY, _RANGE_NOISE = 6.0, 0.1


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

    def __init__(self, eye: Eye, xyxy: np.ndarray, axes: np.ndarray, size: tuple[int, int]) -> None:
        xyxy = np.asarray(xyxy, float)
        x, y = (xyxy[:, :2] + xyxy[:, 2:]).T / 2
        edges = np.stack([xyxy[:, 0], y, xyxy[:, 2], y, x, xyxy[:, 1], x, xyxy[:, 3]], 1)
        angles = np.arctan(eye.undistort(edges.reshape(-1, 4, 2)))
        starts, ends = angles[:, (0, 2), (0, 1)], angles[:, (1, 3), (0, 1)]
        flat = np.tan((starts + ends) / 2)
        length = np.sqrt(1 + (flat * flat).sum(1, keepdims=True))
        self.directions = np.hstack([flat, np.ones_like(length)]) / length @ eye.rotation
        # The longer side, since a shadow shortens the other.
        self.sines = (
            (np.sin((ends - starts) / 2) * np.sqrt(1 + flat * flat) / length).max(1).clip(1e-9)
        )
        self.noise = _NOISE_PIXELS / eye.matrix[0, 0] + 2 * _NOISE_SHARE * self.sines
        along, first, second = (self.directions @ axes.T).T
        self.reach = np.hypot(first, second)
        self.bearing, self.plane = np.arctan2(self.reach, along), np.arctan2(second, first)
        is_inside = (xyxy[:, :2] >= _EDGE_PIXELS) & (
            xyxy[:, 2:] <= np.array(size[::-1]) - _EDGE_PIXELS
        )
        self.plane[~is_inside.all(1)] = np.nan  # the frame has cut it, so its centre is unknown


class Stereo:
    def __init__(self, rig: StereoRig) -> None:
        self._rig, across = rig, rig.right.centre - rig.left.centre
        self._baseline = float(np.linalg.norm(across))
        along = across / self._baseline
        sideways = np.cross(along, rig.left.rotation[2])
        sideways /= np.linalg.norm(sideways)
        self._axes = np.array([along, np.cross(sideways, along), sideways])

    def _costs(
        self, left: _Rays, right: _Rays, expected: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        variance = left.noise[:, None] ** 2 + right.noise**2
        apart = (left.plane[:, None] - right.plane) * left.reach[:, None]
        # By the law of sines, one object has the same sine over reach in both cameras.
        growth = np.log(left.sines / left.reach)[:, None] - np.log(right.sines / right.reach)
        surprise = apart * apart / variance + growth * growth / _SIZE_NOISE**2
        parallax = right.bearing - left.bearing[:, None]
        is_ranged = parallax * np.abs(parallax) > _LEAST_PARALLAX**2 * variance
        fits = (surprise < _GATE) & (is_ranged | (parallax * parallax < _GATE * variance))
        if expected is not None:
            to_it = (expected - self._rig.right.centre) @ self._axes.T
            bearing = np.arctan2(np.hypot(to_it[:, 1], to_it[:, 2]), to_it[:, 0])[:, None]
            change = (right.bearing - bearing) / (
                _RANGE_NOISE * (bearing - left.bearing[:, None]) + 1e-9
            )
            surprise += np.fmin(change * change, _MOST_FOR_MEMORY)
        return np.where(fits, surprise, np.inf), is_ranged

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
            _Rays(e, xyxy, self._axes, size)
            for e, xyxy in zip(eyes, (left_xyxy, right_xyxy), strict=True)
        )
        costs, is_ranged = self._costs(left, right, expected)
        rows, columns = match(costs, _GATE + _MOST_FOR_MEMORY)
        rows, columns = rows[is_ranged[rows, columns]], columns[is_ranged[rows, columns]]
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
