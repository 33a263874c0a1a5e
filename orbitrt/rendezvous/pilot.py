"""From tracks to the arm's commands: predict, plan while far, servo when near, and grip."""

from typing import Literal

import numpy as np

from orbitrt.rendezvous.arm import Arm, least_change
from orbitrt.rendezvous.forecasting import AHEAD, Forecaster, forecasts
from orbitrt.rendezvous.interception import intercept, matching
from orbitrt.rendezvous.trajectories import Trajectory, at_rest
from orbitrt.tracking.collisions import Paths, fly
from orbitrt.tracking.motion import WINDOW
from orbitrt.tracking.scene import Space

Mode = Literal["searching", "no meeting", "planning", "servoing", "gripped"]

_HORIZON_SECONDS, _RESTITUTION = 3.0, 0.8
_LEAST_POINTS, _LEAST_SERVO_STEPS = 3, 4
# In metres, and the m/s at which a target that is not seen may leave its predicted path.
_SAME_TARGET, _GRIP, _STRAY_SPEED = 0.05, 0.004, 1.0


class Pilot:
    """It takes the object first seen near `designated`. A command takes effect a `period` after
    its frame, and always ends at rest, so the arm is safe if no other follows."""

    def __init__(
        self, arm: Arm, forecaster: Forecaster, designated: np.ndarray, period: float
    ) -> None:
        self._arm, self._forecaster, self._period = arm, forecaster, period
        self._expected, self._angles = designated, [arm.home]
        self._move, self._moved_at = Trajectory(np.ones(1), np.array([at_rest(arm.home)] * 2)), 0.0
        self._meeting_at: float | None = None
        self._paths: Paths | None = None
        self._seen_at, self._others = 0.0, set[int]()
        self.mode: Mode = "searching"

    def state(self, time: np.ndarray | float) -> np.ndarray:
        """Under the last command, from when that takes effect."""
        return self._move.at(time - self._moved_at)

    def course(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The target's predicted positions and velocities."""
        assert self._paths is not None
        times = times - self._seen_at
        return self._paths.at(times)[:, 0], self._paths.velocities_at(times)[:, 0]

    def _find(self, time: float, space: Space) -> int | None:
        """The object where the target should be, or further off, one not known as another."""
        if self._paths is not None:
            self._expected = self.course(np.array([time]))[0][0]
        distances = np.linalg.norm(space.positions - self._expected, axis=1)
        stray = np.where(np.isin(space.ids, list(self._others)), 0, _STRAY_SPEED)
        fits = distances < _SAME_TARGET + stray * (time - self._seen_at)
        target = int(np.where(fits, distances, np.inf).argmin()) if fits.any() else None
        self._others |= set(space.ids.tolist())
        self._others -= {None if target is None else int(space.ids[target])}
        return target

    def _predict(self, time: float, space: Space) -> int:
        """Returns how many positions the target's velocity rests on: none if it was not seen."""
        if (target := self._find(time, space)) is None:
            return 0
        is_steady = space.points >= _LEAST_POINTS
        if is_steady[target]:
            rows = [target, *(row for row in np.flatnonzero(is_steady).tolist() if row != target)]
            bodies = space.positions[rows], space.velocities[rows], space.sightings.radii[rows]
            self._paths = fly(*bodies, 2 * _HORIZON_SECONDS, restitution=_RESTITUTION)
            self._seen_at = time
        elif self._paths is None:
            self._expected, self._seen_at = space.positions[target], time
        return int(space.points[target])

    def _servo(self, start: np.ndarray, time: float, steps: int) -> Trajectory:
        """The Jacobian turns the miss that is forecast into a change of the forecast angles."""
        arm, seconds = self._arm, steps * self._period
        angles = forecasts(self._forecaster, np.array(self._angles))[-1, steps - 1]
        (position,), (velocity,) = self.course(np.array([time + seconds]))
        for _ in range(2):
            angles = angles + least_change(arm.jacobian(angles)[:3], position - arm.hand(angles))
        return Trajectory(np.array([seconds]), np.array([start, matching(arm, angles, velocity)]))

    def _adopt(self, move: Trajectory | None, time: float, mode: Mode) -> bool:
        if move is None or not (whole := move.then_stopping(self._arm)).is_within(self._arm):
            return False
        self._move, self._moved_at, self.mode = whole, time, mode
        self._meeting_at = time + move.duration
        return True

    def step(self, time: float, space: Space) -> None:
        """Take in the objects in the frames of that time."""
        points, now = self._predict(time, space), time + self._period
        if self._paths is None or self.mode == "gripped":
            return
        start = self.state(now)
        if self._meeting_at is not None:
            self._angles.append(start[0])
            miss = self.course(np.array([now]))[0][0] - self._arm.hand(start[0])
            if points == WINDOW and np.linalg.norm(miss) < _GRIP:
                self.mode = "gripped"
                return
            left = round((self._meeting_at - now) / self._period)
            for steps in range(max(left, _LEAST_SERVO_STEPS), min(max(left, 5) + 2, AHEAD + 1)):
                if self._adopt(self._servo(start, now, steps), now, "servoing"):
                    return
        move = intercept(self._arm, start, lambda t: self.course(now + t), _HORIZON_SECONDS)
        if not self._adopt(move, now, "planning") and (self._meeting_at or 0) < now:
            self.mode = "no meeting"
