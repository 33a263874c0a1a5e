import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from orbitrt.models.networks import ARCHITECTURES, DetectionNetwork
from orbitrt.training.muon import hidden_weights, orthogonalise


@settings(max_examples=40)
@given(st.integers(0, 2**31), st.integers(1, 48), st.integers(1, 200), st.floats(-6, 3))
def test_directions_are_kept_and_their_strengths_evened(seed, rows, columns, exponent):
    torch.manual_seed(seed)
    left, _, right = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    strengths = 10**exponent * torch.logspace(0, -1.5, len(right))
    evened = left.T @ orthogonalise(left * strengths @ right) @ right.T
    assert ((evened.diagonal() - 1).abs() < 0.4).all()
    assert (evened - evened.diagonal().diag()).abs().max() < 0.01


def test_a_gradient_of_zeros_moves_nothing():
    assert not orthogonalise(torch.zeros(8, 72)).any()


def test_output_layers_and_depthwise_filters_are_left_to_adamw():
    network = DetectionNetwork(ARCHITECTURES["grbi"], 2)
    hidden = hidden_weights(network)
    outputs = [branch[-1].weight for branch in (*network.boxes, *network.scores)]
    assert not any(weight is output for weight in hidden for output in outputs)
    assert min(weight.shape[1] for weight in hidden) > 1
    assert sum(map(torch.numel, hidden)) > 0.95 * sum(map(torch.numel, network.parameters()))
