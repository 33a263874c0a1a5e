from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.service.governor import Governor

USUAL = [0.010, 0.0099, 0.006, 0.003]


def fly(governor, slowness, usual=USUAL):
    """The rung and the latency of each frame, at 30 frames a second."""
    flown = []
    for number, each in enumerate(slowness):
        flown.append((governor.rung, usual[governor.rung] * each))
        governor.observe(flown[-1][1], number / 30)
    return np.array(flown).T


def test_it_steps_down_as_far_as_needed_and_comes_back():
    rungs, seconds = fly(Governor(USUAL, 0.013, 90), [1] * 100 + [2] * 300 + [1] * 300)
    assert [rungs[n] for n in (99, 103, 399, -1)] == [0, 3, 3, 0]
    assert (seconds > 0.013).sum() == 2 and 1 not in rungs


def test_a_lone_slow_frame_changes_nothing_but_a_slow_tail_does():
    assert not fly(Governor(USUAL, 0.013, 90), ([1] * 120 + [9]) * 5)[0].any()
    rungs, seconds = fly(Governor(USUAL, 0.013, 90), ([1] * 19 + [1.5]) * 50)
    assert (seconds > 0.013).mean() < 0.01 and rungs.max() == 2


def test_a_step_up_that_does_not_last_is_tried_less_and_less():
    rungs, _ = fly(Governor([0.010, 0.005], 0.013, 90), [1] * 9000, usual=[0.02, 0.005])
    tries = np.flatnonzero(np.diff(rungs) < 0)
    assert 3 < len(tries) < 10 and all(b >= a for a, b in pairwise(np.diff(tries) // 10))


def test_heat_steps_down_slowly_and_holds_until_it_has_cooled():
    governor = Governor(USUAL, 1, 90)
    assert [bool(governor.feel(95, now)) for now in (-30, -29, -20)] == [True, False, True]
    governor.feel(85, -10)
    assert set(fly(governor, [1] * 300)[0]) == {3}
    governor.feel(79, 0)
    assert fly(governor, [1] * 300)[0][-1] == 0


@given(st.floats(0.2, 8), st.integers(0, 99))
def test_at_a_steady_speed_it_settles_where_the_deadline_is_kept(slowness, seed):
    noise = np.random.default_rng(seed).uniform(0.97, 1.03, 600)
    rungs, seconds = fly(Governor(USUAL, 0.013, 90), slowness * noise)
    assert np.count_nonzero(np.diff(rungs)) <= 2 and (seconds[-1] <= 0.013 or rungs[-1] == 3)
