import numpy as np
import pytest

from orbitrt.data.plots import confusion, curves, save_plots
from orbitrt.data.scoring import Scores
from tests.support.results import result

A, B, C = [0, 0, 100, 100], [200, 0, 208, 8], [300, 0, 350, 50]


@pytest.fixture
def scores():
    found = [[*A, 0, 0.9], [*A, 0, 0.8], [*C, 0, 0.7], [*B, 1, 0.1]]
    return Scores([result(found, [[*A, 0, 0], [*B, 1, 0], [*C, 1, 0]]), result([], [])], 0.25)


def test_counts_at_the_working_threshold(scores):
    assert scores.hits == 1 and scores.false_alarms.tolist() == [2, 0]
    assert (scores.precision, scores.recall) == pytest.approx((100 / 3, 100 / 3))


def test_ap_by_size(scores):
    by_size = {size: each["map50_95"] for size, each in scores.summary()["by_size"].items()}
    assert by_size == {"tiny": 100, "small": None, "medium": 0, "large": 100}
    assert scores.ap() == pytest.approx((100 + 100 * 51 / 101) / 2)


def test_ap_averages_over_iou_thresholds():
    loose = Scores([result([[0, 0, 100, 72, 0, 0.9]], [[*A, 0, 0]])], 0.25)
    assert (loose.ap(), loose.ap(at_iou_50=True)) == pytest.approx((50, 100))


def test_finding_nothing_scores_zero():
    assert Scores([result([], [[*A, 0, 0]])], 0.25).ap() == 0


def test_a_crowded_frame_can_score_full_marks():
    boxes = [[20 * n, 0, 20 * n + 10, 10, 0] for n in range(300)]
    crowded = result([[*box, 0.9] for box in boxes], [[*box, 0] for box in boxes])
    assert Scores([crowded], 0.25).ap() == pytest.approx(100)


def test_leaving_out_the_boxes_that_coco_would_drop_changes_no_figure(rng, monkeypatch):
    corners = rng.uniform(0, 300, (30, 2))
    truth = np.c_[corners, corners + rng.uniform(5, 120, (30, 1)), rng.integers(2, size=30)]
    near = truth[rng.integers(30, size=400)] + rng.normal(0, 4, (400, 5)) * [1, 1, 1, 1, 0]
    crowded = [result(np.c_[near, np.linspace(1, 0.01, 400).round(1)], np.c_[truth, np.zeros(30)])]
    figures = Scores(crowded, 0.25).summary()
    monkeypatch.setattr("orbitrt.data.scoring._best_of_each_class", lambda found, _: found)
    assert Scores(crowded, 0.25).summary() == figures and figures["map50"] > 10


def test_boxes_in_a_crowd_region_count_for_nothing():
    found = [[10, 10, 20, 20, 0, 0.95], [*C, 0, 0.9]]
    ignoring = Scores([result(found, [[*A, 0, 1], [*C, 0, 0]])], 0.25)
    assert (ignoring.precision, ignoring.recall, ignoring.ap()) == pytest.approx((100, 100, 100))


def test_confusion_and_curves(scores, tmp_path):
    assert confusion(scores, 2).tolist() == [[1, 0, 0], [1, 0, 1], [1, 0, 0]]
    assert dict(curves(scores, "ab"))["all boxes"]["F1"] == pytest.approx(
        [2 / 4, 2 / 5, 2 / 6, 4 / 7]
    )
    save_plots(scores, ["$\\not{math$", "_hidden"], tmp_path)
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_bootstrap_draws_pair_up_between_models():
    def scored(found_in):
        box = [0, 0, 50, 50, 0]
        return Scores(
            [result([[*box, 0.9]] * (n < found_in), [[*box, 0]]) for n in range(30)], 0.25
        )

    better, worse = scored(16).resampled_ap(20), scored(15).resampled_ap(20)
    assert worse.std() > 5 and (better >= worse).all() and 0 < (better - worse).mean() < 7
