import pytest

from orbitrt.calibration.gate import Gate, Limits
from orbitrt.errors import GateError
from tests.support.results import result

LARGE, TINY, ELSEWHERE = [0, 0, 200, 200, 0], [300, 300, 306, 306, 0], [500, 0, 560, 60, 0]


def run(
    images=400, score=0.4, keep=lambda number, box: True, extra=lambda number: [], labelled=True
):
    """Thirty large objects in each image, and a tiny one in every fourth."""
    results = []
    for number in range(images):
        boxes = [
            [x1 + 1000 * n, y1, x2 + 1000 * n, y2, 0]
            for n in range(30)
            for x1, y1, x2, y2, _ in [LARGE]
        ]
        boxes += [TINY] * (number % 4 == 0)
        found = [[*box, score] for box in boxes if keep(number, box)] + extra(number)
        results.append(result(found, [[*box, 0] for box in boxes] if labelled else None))
    return results


@pytest.fixture(scope="module")
def gate():
    return Gate(run(), Limits())


def failed(verdict):
    return [check.name for check in verdict.checks if check.used > 1]


def test_the_same_results_pass_and_rare_sizes_are_not_checked(gate):
    verdict = gate.judge(run())
    verdict.require_pass("it", "")
    assert [
        str(check).partition(":")[0] for check in verdict.checks if "not checked" in str(check)
    ] == [
        "mAP50-95 of small objects",
        "mAP50-95 of medium objects",
    ]


def test_halved_scores_keep_their_map_and_fail_on_recall(gate):
    verdict = gate.judge(run(score=0.2))
    assert failed(verdict) == ["recall at 0.25"]
    with pytest.raises(GateError, match=r"recall at 0\.25: 100\.00 -> 0\.00"):
        verdict.require_pass("it", "")


def test_losing_the_tiny_objects_fails_though_the_total_hides_it(gate):
    assert failed(gate.judge(run(keep=lambda n, box: box != TINY))) == ["mAP50-95 of tiny objects"]


def test_one_tiny_object_lost_is_within_the_noise(gate):
    assert not failed(gate.judge(run(keep=lambda number, box: number or box != TINY)))


def test_a_fall_in_map_fails_at_the_limit_given():
    results = run(keep=lambda number, box: number >= 6 or box == TINY)
    assert failed(Gate(run(), Limits()).judge(results)) == ["mAP50-95"]
    assert not failed(Gate(run(), Limits(max_drop=2)).judge(results))


def test_new_false_alarms_fail_though_they_rank_last(gate):
    assert failed(gate.judge(run(extra=lambda n: [[*ELSEWHERE, 0.3]]))) == [
        "false alarms per frame"
    ]
    assert not failed(gate.judge(run(extra=lambda n: [[*ELSEWHERE, 0.3]] * (n < 3))))


def test_without_labels_fp32s_boxes_are_the_truth_and_it_says_so():
    gate = Gate(run(40, labelled=False), Limits())
    verdict = gate.judge(run(40, keep=lambda number, box: number > 3, labelled=False))
    assert "mAP50-95" in failed(verdict) and "own boxes" in verdict.record["scored_against"]


def test_without_labels_one_box_costs_its_share_and_undecided_boxes_cost_nothing():
    gate = Gate(run(40, extra=lambda n: [[*ELSEWHERE, 0.26]], labelled=False), Limits())
    verdict = gate.judge(run(40, keep=lambda number, box: number or box != TINY, labelled=False))
    assert verdict.checks[0].loss == pytest.approx(100 / 1210, abs=0.05) and not failed(verdict)


@pytest.mark.parametrize("labelled", [True, False])
def test_an_fp32_model_that_finds_next_to_nothing_is_refused(labelled):
    blind = run(40, keep=lambda number, box: number == 0 and box == TINY, labelled=labelled)
    with pytest.raises(GateError, match="next to nothing"):
        Gate(blind, Limits()).require_working_reference()


def test_a_smaller_validation_set_is_forecast_to_need_more_room(gate):
    verdict = gate.judge(run(keep=lambda number, box: number > 0 or box == TINY))
    assert verdict.used < verdict.forecast(4000) < verdict.forecast(40)


def test_with_no_labels_a_retrained_model_may_move_edges_but_not_lose_boxes():
    def frames(shift, every=1):
        box = [shift, 0, 100 + shift, 100, 0, 0.9]
        return [result([box] * (number % every == 0), None) for number in range(40)]

    retrained = Gate(frames(0), Limits(), retrained=True)
    assert failed(Gate(frames(0), Limits()).judge(frames(10))) == ["mAP50-95"]
    assert not failed(retrained.judge(frames(10))) and "AP50" in failed(
        retrained.judge(frames(0, 2))
    )
