import pytest
import torch

from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import unfolded
from orbitrt.models.networks import DetectionNetwork
from tests.support.networks import untrained


@pytest.fixture(scope="session")
def plain():
    """Makes an untrained checkpoint in the form that compression starts from."""

    def make(architecture):
        torch.manual_seed(0)
        network = untrained(DetectionNetwork(architecture, 2))
        return Checkpoint(unfolded(network, torch.rand(4, 3, 96, 96)), ("a", "b"), (96, 96))

    return make
