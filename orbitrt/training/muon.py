"""Muon: momentum whose update is made orthogonal, so that rare directions learn as fast as any.

torch's own takes only matrices, and works in bf16, which most CPUs have to emulate.
"""

import math
from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
# Keller Jordan's Newton-Schulz iteration, which takes every singular value to about 1.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.7750, 2.0315
# AdamW's usual update size, so that one learning rate serves both.
_UPDATE_RMS = 0.2


def hidden_weights(module: nn.Module) -> list[Tensor]:
    """Those that it suits: not a depthwise filter, nor an output layer, which has a bias."""
    return [
        layer.weight
        for layer in module.modules()
        if isinstance(layer, nn.Linear)
        or (isinstance(layer, nn.Conv2d) and layer.bias is None and layer.groups == 1)
    ]


def orthogonalise(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    # A 3x3 filter bank is nine times as wide as tall, so iterate on its square Gram matrix.
    matrix = matrix / (matrix.norm() + 1e-12)
    gram, factors = matrix @ matrix.T, []
    for remaining in reversed(range(_ROUNDS)):
        factors.append(factor := torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC))
        factor.diagonal().add_(_LINEAR)
        if remaining:
            gram = factor @ gram @ factor
    return reduce(torch.mm, reversed(factors)) @ matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__([{"params": [*parameters]}], {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weight in group["params"]:
            if not (state := self.state[weight]):
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalise(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            size = group["lr"] * _UPDATE_RMS * math.sqrt(max(update.shape))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=size)
