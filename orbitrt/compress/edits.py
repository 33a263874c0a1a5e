"""Changes that keep a network's shape: cheaper activations, and weights set to zero."""

import copy
from dataclasses import replace

import torch
from torch import nn

from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import ACTIVATIONS, Activation, convolutions
from orbitrt.models.watching import watch


def silu_values(checkpoint: Checkpoint) -> dict[str, int]:
    """How many values each SiLU layer makes in a frame, the most first."""
    network = checkpoint.network
    sizes = watch(network, network.blank(checkpoint.size), lambda _, output: output.numel())
    names = [n for n, conv in convolutions(network).items() if isinstance(conv.activation, nn.SiLU)]
    return {name: sizes[name] for name in sorted(names, key=sizes.__getitem__, reverse=True)}


def with_activation(checkpoint: Checkpoint, activation: Activation, share: float = 1) -> Checkpoint:
    """Replace SiLU in the fewest layers that make this share of its values."""
    network, sizes = copy.deepcopy(checkpoint.network), silu_values(checkpoint)
    left = share * sum(sizes.values())
    for name, size in sizes.items():
        if left > 0:
            network.get_submodule(name).activation, left = ACTIVATIONS[activation](), left - size
    return replace(checkpoint, network=network, ranges={})


@torch.no_grad()
def sparsified(checkpoint: Checkpoint, share: float) -> Checkpoint:
    """Zero this share of each layer's weights, the smallest. The first and last layers keep all."""
    network = copy.deepcopy(checkpoint.network)
    for block in list(convolutions(network).values())[1:]:
        if block.conv.groups == 1:
            # Each filter has its own scale, which the normalisation after it hides.
            weight = block.conv.weight
            sizes = (weight / weight.flatten(1).norm(dim=1).view(-1, 1, 1, 1)).abs().nan_to_num()
            count = max(round(share * sizes.numel()), 1)
            weight[sizes <= sizes.flatten().kthvalue(count).values] = 0
    network.is_sparse = True
    return replace(checkpoint, network=network, ranges={})
