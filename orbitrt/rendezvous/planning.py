"""Time-optimal 5-5-5 plans: three quintics, whose durations a particle swarm chooses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orbitrt.errors import OrbitrtError
from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.trajectories import PEAK_OVER_MEAN, Trajectory, derivative, strain

SHORTEST_SEGMENT = 0.005
_PARTICLES, _ROUNDS = 40, 34
_FIRST_INERTIA, _LAST_INERTIA, _PULL, _MOST_STRIDE = 0.7, 0.3, 1.6, 0.5
# Over 1, so that a plan gains less by breaking a limit than it pays.
_PENALTY = 4

Goal = Callable[[np.ndarray], np.ndarray]
"""The state to be in after each of these times, or NaN if there is none."""


def _cruising(start: np.ndarray, goals: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """Free midpoints are put where each joint reaches a steady speed, and where it leaves it."""
    first, middle, last = durations.T[..., None]
    knots = np.zeros((len(durations), 4, *start.shape))
    knots[:, 0], knots[:, 3] = start, goals
    leaving = start[0] + start[1] * first / 2 + start[2] * first**2 / 12
    arriving = goals[:, 0] - goals[:, 1] * last / 2 + goals[:, 2] * last**2 / 12
    speed = (arriving - leaving) / (first / 2 + middle + last / 2)
    knots[:, 1, 0], knots[:, 2, 0] = leaving + speed * first / 2, arriving - speed * last / 2
    knots[:, 1, 1] = knots[:, 2, 1] = speed
    return knots


def _passing(
    start: np.ndarray, via: np.ndarray, goals: np.ndarray, durations: np.ndarray
) -> np.ndarray:
    """Given midpoints get the speeds and accelerations that keep jerk and snap continuous too."""
    knots = np.zeros((len(durations), 4, *start.shape))
    knots[:, 0], knots[:, 3], knots[:, 1:3, 0] = start, goals, via
    jumps, powers = np.zeros((len(durations), 2, 2, 12)), np.tile(np.arange(3), 2)
    for row, order in enumerate((3, 4)):
        scales, points = durations[..., None] ** (powers - order), derivative(order)
        for knot in range(2):
            jumps[:, knot, row, 3 * knot : 3 * knot + 6] += points[-1] * scales[:, knot]
            jumps[:, knot, row, 3 * knot + 3 : 3 * knot + 9] -= points[0] * scales[:, knot + 1]
    rules, flat, free = jumps.reshape(-1, 4, 12), knots.reshape(len(knots), 12, -1), [4, 5, 7, 8]
    flat[:, free] = np.linalg.solve(rules[..., free], -rules @ flat)
    return knots


def least_seconds(arm: Arm, start: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """Between angles, from rest to rest, with no thought for smoothness: no plan is faster."""
    distances, ramp = np.abs(goals - start), arm.speeds / arm.accelerations
    short, long = 2 * np.sqrt(distances / arm.accelerations), distances / arm.speeds + ramp
    return np.where(distances < arm.speeds * ramp, short, long).max(-1)


@dataclass(frozen=True, eq=False)
class Problem:
    """`via` holds the angles at the two midpoints, unless the plan may choose them."""

    arm: Arm
    start: np.ndarray
    goal: Goal
    via: np.ndarray | None = None

    @classmethod
    def between(
        cls, arm: Arm, start: np.ndarray, goal: np.ndarray, via: np.ndarray | None = None
    ) -> "Problem":
        return cls(arm, start, lambda times: np.tile(goal, (len(times), 1, 1)), via)

    def knots(self, durations: np.ndarray) -> np.ndarray:
        goals = self.goal(durations.sum(1))
        if self.via is None:
            return _cruising(self.start, goals, durations)
        return _passing(self.start, self.via, goals, durations)

    def strains(self, durations: np.ndarray) -> np.ndarray:
        return np.nan_to_num(strain(self.arm, durations, self.knots(durations)), nan=1e6)

    def _swarm(self, totals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """About where each segment's share of the time should be."""
        totals = totals[np.arange(_PARTICLES) * len(totals) // _PARTICLES, None]
        if self.via is None:
            ramp = PEAK_OVER_MEAN * (self.arm.speeds / self.arm.accelerations).max()
            ramps = np.minimum(ramp / totals, 0.45)
            shares = np.hstack([ramps, 1 - 2 * ramps, ramps])
        else:
            points = np.vstack([self.start[0], self.via, self.goal(totals[0])[0, 0]])
            shares = np.tile(least_seconds(self.arm, points[:-1], points[1:]), (_PARTICLES, 1))
        shares = (shares + SHORTEST_SEGMENT) * np.exp(rng.normal(0, 0.4, shares.shape))
        return np.maximum(totals * shares / shares.sum(1, keepdims=True), SHORTEST_SEGMENT)

    def solve(self, totals: np.ndarray, seed: int = 0) -> Trajectory | None:
        """The fastest plan within the limits that the swarm finds, starting from these times."""
        rng, floor = np.random.default_rng(seed), np.log(SHORTEST_SEGMENT)
        places = np.log(self._swarm(totals, rng))
        strides, own_bests = np.zeros_like(places), places.copy()
        own_costs, best, best_total = np.full(_PARTICLES, np.inf), None, np.inf
        for inertia in np.linspace(_FIRST_INERTIA, _LAST_INERTIA, _ROUNDS):
            durations = np.exp(places)
            strains, totals = self.strains(durations), durations.sum(1)
            allowed = np.where(strains <= 1, totals, np.inf)
            if allowed.min() < best_total:
                best, best_total = durations[allowed.argmin()], allowed.min()
            costs = totals * np.maximum(strains, 1) ** _PENALTY
            is_better = costs < own_costs
            own_bests[is_better], own_costs[is_better] = places[is_better], costs[is_better]
            own, social = _PULL * rng.random((2, *places.shape))
            strides = inertia * strides + own * (own_bests - places)
            strides += social * (own_bests[own_costs.argmin()] - places)
            places = np.maximum(places + strides.clip(-_MOST_STRIDE, _MOST_STRIDE), floor)
        return None if best is None else Trajectory(best, self.knots(best[None])[0])


def plan(
    arm: Arm, start: np.ndarray, goal: np.ndarray, via: np.ndarray | None = None
) -> Trajectory:
    """The fastest 5-5-5 plan from one state to another."""
    points = np.vstack([start[0], *([] if via is None else via), goal[0]])
    if not ((arm.low <= points) & (points <= arm.high)).all():
        raise OrbitrtError("the start, the goal or a midpoint is outside the joints' travel")
    turning = ((np.abs(start[1]) + np.abs(goal[1])) / arm.accelerations).max()
    least = least_seconds(arm, points[:-1], points[1:]).sum() + turning + SHORTEST_SEGMENT
    found = Problem.between(arm, start, goal, via).solve(least * np.geomspace(0.6, 2.5, _PARTICLES))
    if found is None:
        raise OrbitrtError("no 5-5-5 plan between those states stays within the arm's limits")
    return found
