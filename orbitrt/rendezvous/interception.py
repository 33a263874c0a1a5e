"""The earliest point on an object's path at which the hand can match its place and velocity."""

from collections.abc import Callable

import numpy as np

from orbitrt.rendezvous.arm import Arm, least_change
from orbitrt.rendezvous.planning import Problem
from orbitrt.rendezvous.trajectories import Trajectory, braking

Course = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""An object's positions and velocities after these times."""

_SAMPLES, _ROUNDS, _MOST_STRAY = 40, 14, 0.002


def matching(arm: Arm, angles: np.ndarray, velocities: np.ndarray) -> np.ndarray:
    """States in which the hand has these velocities."""
    speeds = least_change(arm.jacobian(angles)[..., :3, :], velocities)
    return np.stack([angles, speeds, np.zeros_like(angles)], -2)


def meeting(
    arm: Arm, start: np.ndarray, course: Course, seconds: float
) -> tuple[Problem, np.ndarray] | None:
    """The problem, and times at which the object is where the arm could follow it and stop."""
    times = np.linspace(0, seconds, _SAMPLES + 1)
    positions, velocities = course(times)
    states = matching(arm, arm.solve(positions, start[0], tries=1, rounds=_ROUNDS), velocities)
    stops = braking(arm, states)[1]
    can_stop = ((arm.low <= stops) & (stops <= arm.high)).all(1)
    # Between samples the states are blended, which fails across a bounce or a change of posture.
    middles = (times[:-1] + times[1:]) / 2
    strays = arm.hand((states[:-1, 0] + states[1:, 0]) / 2) - course(middles)[0]
    is_open = can_stop[:-1] & can_stop[1:] & (np.linalg.norm(strays, axis=1) < _MOST_STRAY)
    if not is_open.any():
        return None
    changes = np.where(is_open[:, None, None], np.diff(states, axis=0), np.nan)
    changes = np.concatenate([changes, np.full_like(changes[:1], np.nan)])

    def goal(totals: np.ndarray) -> np.ndarray:
        shares, spans = np.modf(np.minimum(totals / times[1], _SAMPLES))
        return states[spans.astype(int)] + shares[:, None, None] * changes[spans.astype(int)]

    return Problem(arm, start, goal), middles[is_open]


def intercept(arm: Arm, start: np.ndarray, course: Course, seconds: float) -> Trajectory | None:
    """None if there is no meeting within `seconds`."""
    found = meeting(arm, start, course, seconds)
    return None if found is None else found[0].solve(found[1])
