"""Constant-velocity Kalman filters, one for each of many objects."""

import numpy as np


class Filters:
    """Each state is a position and then a velocity, of `axes` numbers each."""

    def __init__(self, axes: int) -> None:
        self._axes, self._eye, self._gaining = axes, np.eye(axes), np.eye(2 * axes, k=axes)
        self.states, self.covariances = np.empty((0, 2 * axes)), np.empty((0, 2 * axes, 2 * axes))

    @property
    def positions(self) -> np.ndarray:
        return self.states[:, : self._axes]

    @property
    def velocities(self) -> np.ndarray:
        return self.states[:, self._axes :]

    def keep(self, chosen: np.ndarray) -> None:
        self.states, self.covariances = self.states[chosen], self.covariances[chosen]

    def grow(self, count: int) -> None:
        """Make room at the end, for `start`."""
        self.states = np.concatenate([self.states, np.zeros((count, 2 * self._axes))])
        room = np.zeros((count, *self.covariances.shape[1:]))
        self.covariances = np.concatenate([self.covariances, room])

    def start(
        self, rows: np.ndarray, positions: np.ndarray, noise: np.ndarray, speed: np.ndarray | float
    ) -> None:
        """At rest, give or take `speed`."""
        n = self._axes
        self.states[rows], self.covariances[rows] = 0, 0
        self.states[rows, :n], self.covariances[rows, :n, :n] = positions, noise
        self.covariances[rows, n:, n:] = np.square(speed).reshape(-1, 1, 1) * self._eye

    def advance(self, seconds: float, wander: np.ndarray | float) -> None:
        """`wander` is how far a velocity drifts in a second, as a standard deviation."""
        t, step = seconds, np.eye(2 * self._axes) + seconds * self._gaining
        blocks = np.array([[t**3 / 3, t**2 / 2], [t**2 / 2, t]])[:, None, :, None]
        drift = (blocks * self._eye[:, None]).reshape(step.shape)
        self.states = self.states @ step.T
        # Twice from the right, which is one large product where from the left it is many small.
        half = (self.covariances.reshape(-1, len(step)) @ step.T).reshape(-1, *step.shape)
        whole = (half.transpose(0, 2, 1).reshape(-1, len(step)) @ step.T).reshape(half.shape)
        self.covariances = whole + np.square(wander).reshape(-1, 1, 1) * drift

    def correct(self, rows: np.ndarray, positions: np.ndarray, noise: np.ndarray) -> None:
        n, p = self._axes, self.covariances[rows]
        gains = p[:, :, :n] @ np.linalg.inv(p[:, :n, :n] + noise)
        self.states[rows] += (gains @ (positions - self.states[rows, :n])[..., None])[..., 0]
        p -= gains @ p[:, :n]
        self.covariances[rows] = (p + p.transpose(0, 2, 1)) / 2
