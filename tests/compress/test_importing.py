import pytest
import torch

from orbitrt.compress.importing import as_own_network
from orbitrt.export.master import load_master
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import unfolded
from tests.support.exports import Exported, save
from tests.support.networks import Net, untrained


@pytest.mark.parametrize("shape", [{"width": 6, "depth": 3, "classes": 5}, {"channels": 1}])
@torch.no_grad()
def test_a_yolov8_of_any_scale_becomes_a_checkpoint_that_answers_the_same(shape, tmp_path):
    theirs = untrained(Net(**shape))
    path = save(Exported(theirs, "raw"), tmp_path / "m.onnx", (1, theirs.channels, 96, 96))
    images = torch.rand(2, theirs.channels, 64, 128)
    network = unfolded(as_own_network(load_master(path)), images)
    Checkpoint(network, tuple("abcde"[: theirs.classes]), (96, 96)).save(tmp_path / "m.safetensors")
    outputs = Checkpoint.load(tmp_path / "m.safetensors").network(images)
    for ours, expected in zip(outputs, theirs(images), strict=False):
        torch.testing.assert_close(ours, expected.transpose(1, 2), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("change", ["attention", "p2", "activation"])
def test_a_lookalike_is_not_taken_for_one(change, tmp_path):
    theirs = untrained(Net(**({} if change == "activation" else {change: True})))
    if change == "activation":
        theirs.shrink[0][2] = torch.nn.ReLU()
    assert as_own_network(load_master(save(Exported(theirs, "raw"), tmp_path / "m.onnx"))) is None


def test_the_peers_model_loads(shared):
    network = as_own_network(load_master(shared / "peer/yolov8n-spark.onnx"))
    assert sum(map(torch.numel, network.parameters())) == pytest.approx(3.01e6, rel=0.01)
