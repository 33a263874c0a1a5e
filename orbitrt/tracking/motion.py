"""Velocities in space: by the five-frame window with its gates, and by a Kalman filter."""

import numpy as np

from orbitrt.tracking.kalman import Filters

WINDOW = 5
MOST_ACCELERATION, MOST_MISS = 9.8, 0.1
"""The paper's gates, in m/s² and m. Each is widened by three deviations of the measurement."""
_WANDER, _FIRST_SPEED, _DEVIATIONS = 0.05, 10.0, 3.0


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt((vectors * vectors).sum(-1))


class Motion:
    """Rows follow `ids`. A position that fails a gate, as in a collision, starts its row anew."""

    def __init__(self) -> None:
        self.ids, self.filters, self._time = np.empty(0, int), Filters(3), 0.0
        self._window = np.empty((0, WINDOW, 4))  # x, y, z and time, the newest last; NaN if none

    def advance(self, ids: np.ndarray, time: float) -> None:
        """`ids` are those that are still tracked."""
        if not (is_alive := np.isin(self.ids, ids, kind="sort")).all():
            self.ids, self._window = self.ids[is_alive], self._window[is_alive]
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

    def _steps(self, rows: np.ndarray) -> np.ndarray:
        window = self._window[rows]
        changes = window[:, 1:] - window[:, :-1]
        return changes[..., :3] / changes[..., 3:]

    def points(self, rows: np.ndarray) -> np.ndarray:
        return np.isfinite(self._window[rows, :, 3]).sum(1)

    def window_velocities(self, rows: np.ndarray) -> np.ndarray:
        """The mean of up to four steps; NaN before the first."""
        steps, counts = self._steps(rows), self.points(rows)[:, None] - 1.0
        return np.where(np.isnan(steps), 0, steps).sum(1) / np.where(counts > 0, counts, np.nan)

    def _fails_a_gate(
        self, rows: np.ndarray, positions: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        last = self._window[rows, -1]
        seconds, moved = self._time - last[:, 3:], positions - last[:, :3]
        # A second difference of three noisy positions.
        slack = _DEVIATIONS * np.sqrt(6 * np.trace(noise, axis1=1, axis2=2))
        swerve = _length(moved - self._steps(rows)[:, -1] * seconds)
        miss = _length(moved - self.window_velocities(rows) * seconds)
        return (swerve > MOST_ACCELERATION * seconds[:, 0] ** 2 + slack) | (
            miss > MOST_MISS + slack
        )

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
            self._window = np.concatenate(
                [self._window, np.full((is_new.sum(), WINDOW, 4), np.nan)]
            )
            self.filters.grow(int(is_new.sum()))
        is_repeat = self._window[rows, -1, 3] == self._time
        starts = (
            is_new
            | is_repeat
            | self._fails_a_gate(rows, positions, noise)
            | self._surprises(rows, positions, noise)
        )
        if starts.any():
            self._window[rows[starts]] = np.nan
            self.filters.start(rows[starts], positions[starts], noise[starts], _FIRST_SPEED)
        self.filters.correct(rows[~starts], positions[~starts], noise[~starts])
        self._window[rows, :-1] = self._window[rows, 1:]
        self._window[rows, -1, :3], self._window[rows, -1, 3] = positions, self._time
        return rows
