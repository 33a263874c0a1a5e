"""Ids that follow boxes from frame to frame, through misses and crossings."""

import numpy as np

from orbitrt.errors import OrbitrtError
from orbitrt.tracking.kalman import Filters
from orbitrt.tracking.matching import match, near_pairs

# Each is in pixels, and then in sides of the box: a near object moves more pixels than a far one.
_NOISE, _WANDER, _FIRST_SPEED = (1.0, 0.05), (20.0, 2.0), (200.0, 6.0)
_SIZE_NOISE, _GATE, _NO_MATCH = 0.3, 16.0, 40.0
_HITS_TO_CONFIRM, _MISSES_OF_A_GUESS = 3, 2


def _scaled(rule: tuple[float, float], sides: np.ndarray) -> np.ndarray:
    return rule[0] + rule[1] * sides


class Tracker:
    """It matches by place and size, not by overlap, which a small, fast object has none of.

    A track outlives `memory` seconds of misses, once it has been seen three times.
    """

    def __init__(self, memory: float = 1.0) -> None:
        self._memory, self._filters, self._count = memory, Filters(2), 0
        self._time: float | None = None
        kinds = [("id", int), ("side", float), ("hits", int), ("misses", int), ("seen", float)]
        self._tracks = np.empty(0, kinds)

    @property
    def ids(self) -> np.ndarray:
        """Of every live track."""
        return self._tracks["id"]

    def expected(self, time: float) -> np.ndarray:
        """Where each live track should be then, as a square box."""
        centres = self._filters.positions + (time - (self._time or 0)) * self._filters.velocities
        reach = self._tracks["side"][:, None] / 2
        return np.hstack([centres - reach, centres + reach])

    def _advance(self, time: float) -> None:
        if self._time is not None and not time >= self._time:
            raise OrbitrtError(f"time went back from {self._time:g} s to {time:g} s")
        tracks, seconds, self._time = (
            self._tracks,
            time - (time if self._time is None else self._time),
            time,
        )
        is_sure = tracks["hits"] >= _HITS_TO_CONFIRM
        is_recent = (time - tracks["seen"] <= self._memory) | (tracks["misses"] == 0)
        is_alive = is_recent & (is_sure | (tracks["misses"] < _MISSES_OF_A_GUESS))
        if not is_alive.all():
            self._tracks = tracks[is_alive]
            self._filters.keep(is_alive)
        self._filters.advance(seconds, _scaled(_WANDER, self._tracks["side"]))

    def _match(self, centres: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By the log-likelihood, so that a sure track wins a box from a vague one."""
        filters, own_sides = self._filters, self._tracks["side"]
        variances = filters.covariances[:, 0, 0] + _scaled(_NOISE, own_sides) ** 2
        (x, y), (box_x, box_y) = filters.positions.T, centres.T
        rows, boxes = near_pairs(x, np.sqrt(_GATE * variances), box_x)
        across, down = x[rows] - box_x[boxes], y[rows] - box_y[boxes]
        growth = (np.log(own_sides)[rows] - np.log(sides)[boxes]) / _SIZE_NOISE
        surprise = (across * across + down * down) / variances[rows] + growth * growth
        sureness = np.maximum(_NO_MATCH - 2 * np.log(variances), _GATE)
        chosen = match(rows, boxes, (sureness[rows] - surprise) * (surprise < _GATE))
        return rows[chosen], boxes[chosen]

    def update(self, xyxy: np.ndarray, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Each box's id, from 1, and its velocity in pixels a second. `time` is in seconds."""
        self._advance(time)
        xyxy, filters = np.asarray(xyxy, float), self._filters
        centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
        sides = np.maximum(np.maximum(xyxy[:, 2] - xyxy[:, 0], xyxy[:, 3] - xyxy[:, 1]), 1)
        noise = _scaled(_NOISE, sides)[:, None, None] ** 2 * np.eye(2)
        rows, boxes = self._match(centres, sides)
        filters.correct(rows, centres[boxes], noise[boxes])
        owners = np.full(len(xyxy), -1)
        owners[boxes] = rows
        if (new := np.flatnonzero(owners < 0)).size:
            owners[new] = len(self._tracks) + np.arange(len(new))
            born = np.zeros(len(new), self._tracks.dtype)
            born["id"], born["side"] = self._count + 1 + np.arange(len(new)), sides[new]
            self._tracks, self._count = np.concatenate([self._tracks, born]), self._count + len(new)
            filters.grow(len(new))
            filters.start(owners[new], centres[new], noise[new], _scaled(_FIRST_SPEED, sides[new]))
        tracks = self._tracks
        tracks["misses"] += 1
        tracks["misses"][owners], tracks["seen"][owners] = 0, time
        tracks["hits"][owners] += 1
        tracks["side"][owners] = (tracks["side"][owners] + sides) / 2
        return tracks["id"][owners], filters.velocities[owners]
