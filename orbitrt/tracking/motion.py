"""Velocities in space: by the five-frame window with its gates, and by a Kalman filter."""

import numpy as np

from orbitrt.tracking.kalman import Filters

WINDOW = 5
MOST_ACCELERATION, MOST_MISS = 9.8, 0.1
"""The paper's gates, in m/s² and m. Each is widened by three deviations of the measurement."""
_WANDER, _FIRST_SPEED, _DEVIATIONS = 0.05, 10.0, 3.0


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


class Motion:
    """Rows follow `ids`. A position that fails a gate, as in a collision, starts its row anew."""

    def __init__(self) -> None:
        self.ids, self.filters, self._time = np.empty(0, int), Filters(3), 0.0
        # The last x, y, z and time; the velocities between the points, newest last; their mean.
        kinds = [("last", float, 4), ("steps", float, (WINDOW - 1, 3)), ("mean", float, 3)]
        self._windows = np.zeros(0, [*kinds, ("points", int)])

    def advance(self, ids: np.ndarray, time: float) -> None:
        """`ids` are those that are still tracked."""
        if not (living := set(ids.tolist())).issuperset(self.ids.tolist()):
            is_alive = np.isin(self.ids, list(living))
            self.ids, self._windows = self.ids[is_alive], self._windows[is_alive]
            self.filters.keep(is_alive)
        self.filters.advance(time - self._time, _WANDER)
        self._time = time

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """-1 for an id that has had no position."""
        if not len(self.ids):
            return np.full(len(ids), -1)
        order = np.argsort(self.ids)
        rows = order[np.searchsorted(self.ids, ids, sorter=order) % len(order)]
        return np.where(self.ids[rows] == ids, rows, -1)

    def points(self, rows: np.ndarray) -> np.ndarray:
        return self._windows["points"][rows]

    def window_velocities(self, rows: np.ndarray) -> np.ndarray:
        """The mean of up to four steps; NaN before the first."""
        return self._windows["mean"][rows]

    def _fails_a_gate(
        self, rows: np.ndarray, positions: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        last = self._windows["last"][rows]
        seconds, moved = self._time - last[:, 3:], positions - last[:, :3]
        # A second difference of three noisy positions.
        slack = _DEVIATIONS * np.sqrt(6 * np.trace(noise, axis1=1, axis2=2))
        swerve = _length(moved - self._windows["steps"][rows, -1] * seconds)
        miss = _length(moved - self.window_velocities(rows) * seconds)
        swerves = swerve > MOST_ACCELERATION * seconds[:, 0] ** 2 + slack
        return (self.points(rows) > 1) & (swerves | (miss > MOST_MISS + slack))

    def _surprises(self, rows: np.ndarray, positions: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """A gentle collision passes the gates, and the filter would take seconds to follow it."""
        variances = np.diagonal(self.filters.covariances[rows, :3, :3] + noise, axis1=1, axis2=2)
        return ((positions - self.filters.positions[rows]) ** 2 / variances).max(1) > (
            _DEVIATIONS + 1
        ) ** 2

    def observe(self, ids: np.ndarray, positions: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Take in positions at the time of the last `advance`, and return their rows."""
        rows = self.rows_of(ids)
        if (is_new := rows < 0).any():
            rows[is_new] = len(self.ids) + np.arange(is_new.sum())
            self.ids = np.concatenate([self.ids, ids[is_new]])
            self._windows = np.append(self._windows, np.zeros(is_new.sum(), self._windows.dtype))
            self.filters.grow(int(is_new.sum()))
        is_repeat = self._windows["last"][rows, 3] == self._time
        starts = (
            is_new
            | is_repeat
            | self._fails_a_gate(rows, positions, noise)
            | self._surprises(rows, positions, noise)
        )
        if starts.any():
            self.filters.start(rows[starts], positions[starts], noise[starts], _FIRST_SPEED)
        self.filters.correct(rows[~starts], positions[~starts], noise[~starts])
        self._extend(rows, positions, starts)
        return rows

    def _extend(self, rows: np.ndarray, positions: np.ndarray, starts: np.ndarray) -> None:
        windows, last = self._windows, self._windows["last"][rows]
        steps = np.empty((len(rows), WINDOW - 1, 3))
        steps[:, :-1] = windows["steps"][rows, 1:]
        steps[:, -1] = (positions - last[:, :3]) / np.where(starts, 1, self._time - last[:, 3])[
            :, None
        ]
        steps[starts] = 0
        points = np.where(starts, 1, np.minimum(windows["points"][rows] + 1, WINDOW))
        counts = np.where(starts, np.nan, points - 1)[:, None]
        windows["mean"][rows] = np.einsum("ijk->ik", steps) / counts
        windows["steps"][rows], windows["points"][rows] = steps, points
        windows["last"][rows, :3], windows["last"][rows, 3] = positions, self._time
