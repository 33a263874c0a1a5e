import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.errors import EngineError, OrbitrtError
from orbitrt.runtime.boxes import iou, suppress
from orbitrt.runtime.detections import MAX_CANDIDATES, Detections, Thresholds
from orbitrt.runtime.network import Network


@given(st.integers(0, 2**32 - 1), st.integers(0, 60) | st.integers(200, 300), st.floats(0, 1))
def test_nms_is_the_greedy_algorithm(seed, count, limit):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(-40, 40, (count, 2)) * (1 + count // 200, 1 / (1 + count // 50))
    xyxy = np.hstack([corner, corner + rng.uniform(5, 50, (count, 2))]).astype(np.float32)
    found = Detections(xyxy, np.linspace(1, 0, count), rng.integers(0, 3, count))
    kept = []
    for box in range(count):
        rivals = [k for k in kept if found.classes[k] == found.classes[box]]
        if not (iou(xyxy[box], xyxy[rivals]) > limit).any():
            kept.append(box)
    assert np.array_equal(suppress(found, Thresholds(iou=limit)).xyxy, xyxy[kept])


@given(st.integers(0, 2**32 - 1), st.floats(0, 1))
def test_thresholding_logits_is_thresholding_scores(seed, conf):
    network = Network(32, 32, 3, 3, (8,), needs_nms=False)
    logits = np.random.default_rng(seed).normal(0, 3, (16, 3)).astype(np.float32)
    found = network.decode(np.ones((16, 4)), logits, Thresholds(conf))
    chances = np.sort(1 / (1 + np.exp(-logits.astype(float))).ravel())[::-1]
    assert found.scores == pytest.approx(chances[chances > conf], rel=1e-5)


def test_a_cell_decodes_to_its_place_on_its_level():
    network = Network(32, 64, 3, 2, (8, 16), bins=4)
    boxes, scores = np.zeros((40, 4, 4), np.float32), np.full((40, 2), -9.0)
    boxes[32 + 6, [0, 1, 2, 3], [1, 0, 2, 3]] = 50  # second level, row 1, column 2
    scores[32 + 6] = [0, 1]
    found = network.decode(boxes.reshape(40, 16), scores, Thresholds())
    assert found.xyxy.round(3).tolist() == [[24, 24, 72, 72]] and found.classes.tolist() == [1]


@pytest.mark.parametrize("most", [300, MAX_CANDIDATES])
def test_all_8400_candidates_give_the_best_ones_repeatably_and_say_so(rng, most):
    network = Network(640, 640, 3, 1, (8, 16, 32))
    boxes, scores = np.full((8400, 4), 0.4), rng.normal(5, 1, (8400, 1)).round(1)
    first, again = (network.decode(boxes, scores, Thresholds(max_detections=most)) for _ in "12")
    assert first.overflow and len(first) == most and first.matches(again, pixels=0, score=0)
    assert first.scores[-1] == pytest.approx(1 / (1 + np.exp(-np.sort(scores.ravel())[-most])))


def test_exactly_the_limit_is_no_overflow():
    network = Network(32, 32, 3, 1, (8,))
    found = network.decode(np.full((16, 4), 0.4), np.ones((16, 1)), Thresholds(max_detections=16))
    assert len(found) == 16 and not found.overflow


def test_fp16_duplicates_far_out_in_a_high_class_are_suppressed():
    boxes = np.array([[3500, 2, 3600, 30], [3504, 2, 3604, 30]], np.float16)
    scores = np.zeros((2, 80), np.float16)
    scores[:, 79] = [0.9, 0.8]
    assert Network(32, 3840, 3, 80).decode(boxes, scores, Thresholds()).classes.tolist() == [79]


@pytest.mark.parametrize(("box", "score"), [(1, np.nan), (np.nan, 0.9), (1, 650)])
def test_an_impossible_output_is_an_error_and_not_empty_sky(box, score):
    with pytest.raises(EngineError, match="NaN"):
        Network(32, 32, 3, 2).decode(np.full((3, 4), box), np.full((3, 2), score), Thresholds())


@pytest.mark.parametrize(
    "wrong", [{"conf": 25}, {"iou": -1}, {"conf": np.nan}, {"max_detections": 0}]
)
def test_thresholds_out_of_range_are_refused(wrong):
    with pytest.raises(OrbitrtError, match=next(iter(wrong))):
        Thresholds(**wrong)
