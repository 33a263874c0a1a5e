"""Quintic splines through knots, with bounds that hold at every instant.

A state is an array of the joints' angles, velocities and accelerations, in that order.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import BPoly

from orbitrt.rendezvous.arm import Arm

# A quartic that takes a joint from one steady speed to another peaks at 1.5 times its mean.
PEAK_OVER_MEAN = 1.5
_HALVINGS = 4
# From the value and two derivatives at each end of the unit interval to Bézier control points.
_CONTROL_POINTS = np.array(
    [
        [1, 1, 1, 0, 0, 0],
        [0, 1 / 5, 2 / 5, 0, 0, 0],
        [0, 0, 1 / 20, 0, 0, 0],
        [0, 0, 0, 1, 1, 1],
        [0, 0, 0, -2 / 5, -1 / 5, 0],
        [0, 0, 0, 1 / 20, 0, 0],
    ]
).T


def derivative(order: int) -> np.ndarray:
    """From a segment's two ends to the control points of that derivative."""
    return np.diff(_CONTROL_POINTS, order, axis=0) * np.prod(np.arange(5, 5 - order, -1))


def _halved(points: np.ndarray, times: int) -> np.ndarray:
    """De Casteljau's. A curve lies among its control points, which close in as it is split."""
    if not times:
        return points
    rows = [points]
    while len(rows[-1]) > 1:
        rows.append((rows[-1][:-1] + rows[-1][1:]) / 2)
    first, second = np.array([row[0] for row in rows]), np.array([row[-1] for row in rows[::-1]])
    return np.vstack([_halved(first, times - 1)[:-1], _halved(second, times - 1)])


# Single precision is twice as fast, and `_ROUNDING` covers what it loses.
_HULLS = [_halved(derivative(order), _HALVINGS).astype(np.float32) for order in range(3)]
_ROUNDING = 1e-5


def _ends(durations: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Each segment's two states in its own unit of time, along the first axis."""
    scales = durations[..., None, None] ** np.arange(3)[:, None]
    both = np.concatenate([knots[..., :-1, :, :] * scales, knots[..., 1:, :, :] * scales], -2)
    return np.moveaxis(both, -2, 0)


def strain(arm: Arm, durations: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """For each of a batch of splines, a bound on the share of its limits that any joint uses.

    At most 1 is within them throughout. It grows about as the durations shrink.
    """
    ends = _ends(durations, knots)
    starts = ends[0].copy()
    ends[0], ends[3] = 0, ends[3] - starts
    flat, seconds = ends.reshape(6, -1).astype(np.float32), durations[..., None]
    travel, speed, acceleration = ((hull @ flat).reshape(-1, *starts.shape) for hull in _HULLS)
    outside = np.maximum(starts + travel.max(0) - arm.high, arm.low - starts - travel.min(0))
    shares = np.maximum(
        np.abs(speed).max(0) / (seconds * arm.speeds),
        np.sqrt(np.abs(acceleration).max(0) / arm.accelerations) / seconds,
    )
    shares = shares * (1 + _ROUNDING)
    return np.where(outside > _ROUNDING, np.maximum(shares, 1) + outside, shares).max((-2, -1))


def at_rest(angles: np.ndarray) -> np.ndarray:
    return np.multiply.outer([1.0, 0.0, 0.0], angles)


def braking(arm: Arm, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How long the joints take to stop from states with no acceleration, and where they do."""
    angles, speeds = states[..., 0, :], states[..., 1, :]
    seconds = 1e-3 + 1.02 * PEAK_OVER_MEAN * (np.abs(speeds) / arm.accelerations).max(-1)
    return seconds, angles + speeds * seconds[..., None] / 2


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A quintic from each of the `knots`, which are states, to the next."""

    durations: np.ndarray
    knots: np.ndarray

    @property
    def duration(self) -> float:
        return float(self.durations.sum())

    @cached_property
    def _spline(self) -> BPoly:
        points = np.tensordot(_CONTROL_POINTS, _ends(self.durations, self.knots), 1)
        return BPoly(points, np.r_[0, self.durations.cumsum()])

    def at(self, seconds: np.ndarray | float) -> np.ndarray:
        """The state at each time. Beyond an end it is that end's."""
        seconds = np.clip(seconds, 0, self.duration)
        return np.stack([self._spline(seconds, order) for order in range(3)], -2)

    def is_within(self, arm: Arm) -> bool:
        return bool(strain(arm, self.durations, self.knots) <= 1)

    def then_stopping(self, arm: Arm) -> "Trajectory":
        """So that an arm that gets no further command comes to rest."""
        seconds, angles = braking(arm, self.knots[-1])
        knots = np.concatenate([self.knots, [at_rest(angles)]])
        return Trajectory(np.append(self.durations, seconds), knots)
