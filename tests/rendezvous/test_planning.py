import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orbitrt.benchmarks.capture import scipys_duration
from orbitrt.errors import OrbitrtError
from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.interception import intercept
from orbitrt.rendezvous.planning import Problem, least_seconds, plan
from orbitrt.rendezvous.trajectories import Trajectory, at_rest, strain

ARM = Arm.load()


def ends(seed):
    rng = np.random.default_rng(seed)
    start, goal = map(at_rest, rng.uniform(-2, 2, (2, 6)))
    if seed % 3 == 1:
        start[1:], goal[1] = rng.uniform(-1.5, 1.5, (2, 6)), rng.uniform(-0.5, 0.5, 6)
    via = np.linspace(start[0], goal[0], 4)[1:3] + rng.normal(0, 0.2, (2, 6))
    return start, goal, via if seed % 3 == 2 else None


def share_of_limits(states):
    return np.abs(states[:, 1]) / ARM.speeds, np.abs(states[:, 2]) / ARM.accelerations


@settings(max_examples=24)
@given(st.integers(0, 10**6))
def test_a_plan_is_smooth_and_within_the_limits_throughout(seed):
    start, goal, via = ends(seed)
    found = plan(ARM, start, goal, via)
    assert found.at(np.array([0, found.duration])) == pytest.approx(
        np.array([start, goal]), abs=1e-7
    )
    joins = found.durations.cumsum()[:2]
    assert found.at(joins - 1e-10) == pytest.approx(found.at(joins + 1e-10), abs=1e-4)
    assert via is None or found.at(joins)[:, 0] == pytest.approx(via)
    times = np.linspace(0, found.duration, 5001)
    states = found.at(times)
    assert 0.98 < np.max(share_of_limits(states)) <= 1
    assert np.gradient(states[:, 0], times, axis=0)[1:-1] == pytest.approx(
        states[1:-1, 1], abs=0.01
    )
    assert seed % 3 == 1 or found.duration > least_seconds(ARM, start[0], goal[0])


@given(st.integers(0, 10**6))
def test_the_bound_on_any_spline_is_safe_and_close(seed):
    rng = np.random.default_rng(seed)
    spline = Trajectory(rng.uniform(0.3, 1, 2), rng.uniform(-1, 1, (3, 3, 6)) * [[1], [2], [9]])
    speeds, accelerations = share_of_limits(spline.at(np.linspace(0, spline.duration, 2001)))
    used = max(speeds.max(), np.sqrt(accelerations.max()))
    assert used <= strain(ARM, spline.durations, spline.knots) < 1.02 * used


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_swarm_is_as_good_as_scipy(seed):
    best = scipys_duration(Problem.between(ARM, *ends(seed)))
    assert plan(ARM, *ends(seed)).duration == pytest.approx(best, rel=0.02)


def test_a_move_that_must_leave_the_travel_is_refused():
    rushing = np.array([np.full(6, 3.1), np.full(6, 2.4), np.zeros(6)])
    with pytest.raises(OrbitrtError, match="within the arm's limits"):
        plan(ARM, rushing, at_rest(ARM.home))
    with pytest.raises(OrbitrtError, match="outside"):
        plan(ARM, at_rest(ARM.home), at_rest(np.full(6, 4.0)))
    assert plan(ARM, at_rest(ARM.home), at_rest(ARM.home)).duration < 0.03


def straight(start, velocity):
    return lambda times: (start + np.outer(times, velocity), np.tile(velocity, (len(times), 1)))


def test_the_hand_matches_an_incoming_target_and_can_then_stop():
    course = straight((0.3, 0, 3.2), (0, 0.05, -0.6))
    move = intercept(ARM, at_rest(ARM.home), course, 4)
    (position,), (velocity,) = course(np.array([move.duration]))
    angles, speeds, _ = move.at(move.duration)
    assert np.linalg.norm(ARM.hand(angles) - position) < 0.002
    assert ARM.jacobian(angles)[:3] @ speeds == pytest.approx(velocity, abs=0.03)
    whole = move.then_stopping(ARM)
    assert whole.is_within(ARM) and whole.at(99.0)[1:] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("velocity", [(0, 0, 0.1), (0, 0, -9)])
def test_there_is_no_meeting_with_one_too_far_or_too_fast(velocity):
    assert intercept(ARM, at_rest(ARM.home), straight((0.3, 0, 3.2), velocity), 3) is None
