import pytest

from orbitrt.calibration.gate import Limits
from orbitrt.calibration.placement import ScaleGroup
from orbitrt.calibration.qdq import Plan
from orbitrt.calibration.search import search
from orbitrt.errors import GateError
from tests.support.results import result

GROUPS = [ScaleGroup((f"t{n}",), (f"c{n}",)) for n in range(12)]
PLANS = [Plan(method, dict.fromkeys(GROUPS, 1.0), {}) for method in ("max", "percentile")]


def searched(harm):
    """`harm` gives the pixels by which a plan shifts every box."""

    def run(plan, samples):
        shift = harm(plan) if plan else 0
        return [
            result([[shift, 0, 100 + shift, 100, 0, 0.9]], [[0, 0, 100, 100, 0, 0]])
            for _ in samples
        ]

    return search(PLANS, lambda plans, some: (run(p, some) for p in plans), range(20), Limits(), 20)


def test_the_closest_method_is_enough_if_it_passes():
    assert searched(lambda plan: 1 if plan.method == "percentile" else 2) == PLANS[1]


def test_a_range_is_tightened_before_a_layer_goes_to_float():
    plan = searched(lambda plan: 4 * plan.ranges.get(GROUPS[3], 0))
    assert len(plan.ranges) == len(GROUPS) and plan.ranges[GROUPS[3]] == 0.5


def test_only_the_sensitive_groups_return_to_float():
    plan = searched(lambda plan: sum({4: 9, 7: 5}.get(GROUPS.index(g), 0.01) for g in plan.ranges))
    assert set(GROUPS) - set(plan.ranges) == {GROUPS[4], GROUPS[7]}


def test_it_refuses_when_no_mix_holds():
    with pytest.raises(GateError, match="export as fp16"):
        searched(lambda plan: 20)
