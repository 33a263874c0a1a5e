import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.network import Network
from orbitrt.training.loss import Batch, DetectionLoss, assign, complete_iou

NETWORK = Network(64, 96, 3, 2, (8, 16, 32), 16)
ANCHORS = torch.from_numpy(NETWORK.anchors)


def batch(boxes, classes):
    images = torch.zeros(1, 3, NETWORK.height, NETWORK.width)
    return Batch(images, torch.tensor([boxes], dtype=torch.float32), torch.tensor([classes]))


def test_complete_iou_by_hand():
    square = torch.tensor([0.0, 0, 2, 2])
    assert complete_iou(square, square) == pytest.approx(1)
    assert complete_iou(square, square + 1) == pytest.approx(1 / 7 - 2 / 18)
    assert complete_iou(square, torch.tensor([0, 0.5, 2, 1.5])) == pytest.approx(0.4968, abs=1e-4)


@given(st.floats(0, 90), st.floats(0, 58), st.floats(1, 60), st.floats(1, 60))
def test_any_object_however_small_gets_cells_and_padding_gets_none(x, y, width, height):
    objects = batch([[0, 0, 0, 0], [x, y, min(x + width, 96), min(y + height, 64)]], [0, 1])
    corners = torch.cat([ANCHORS[:, :2] - 20, ANCHORS[:, :2] + 20], 1)[None]
    _, cell, target, quality = assign(ANCHORS, corners, torch.zeros(1, len(ANCHORS), 2), objects)
    assert 1 <= len(cell) <= 10 and set(target.tolist()) == {1}
    assert ((quality > 0) & (quality <= 1)).all()


@pytest.mark.parametrize("focal", [False, True])
def test_following_the_loss_leads_to_the_labels_as_the_runtime_decodes_them(focal):
    truth = [[5, 7, 38, 30], [30, 20, 80, 60], [85, 3, 90, 9]]
    outputs = torch.zeros(1, len(ANCHORS), 64), torch.full((1, len(ANCHORS), 2), -4.0)
    optimiser = torch.optim.Adam([each.requires_grad_() for each in outputs], 0.2)
    loss = DetectionLoss(NETWORK, focal=focal)
    for _ in range(300):
        optimiser.zero_grad()
        sum(loss(outputs, batch(truth, [0, 1, 1])).values()).backward()
        optimiser.step()
    found = NETWORK.decode(*(each[0].detach().numpy() for each in outputs), Thresholds(0.4, 0.5))
    found = found[found.xyxy[:, 0].argsort()]
    assert found.classes.tolist() == [0, 1, 1]
    assert found.xyxy == pytest.approx(torch.tensor(truth).numpy(), abs=1.5)


def test_empty_sky_trains_only_the_scores():
    outputs = torch.zeros(1, len(ANCHORS), 64), torch.zeros(1, len(ANCHORS), 2)
    losses = DetectionLoss(NETWORK, focal=False)(outputs, batch([[0, 0, 0, 0]], [0]))
    assert losses["box"] == losses["distribution"] == 0 < losses["class"]
