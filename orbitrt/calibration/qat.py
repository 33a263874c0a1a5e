"""QAT: a plan's rounding inside the torch network, at the very places where its graph has Q/DQ.

Placement is defined on the graph alone. Its tensors are found in the network by their values.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
import torch
from modelopt.torch.quantization.config import QuantizerAttributeConfig
from modelopt.torch.quantization.nn import TensorQuantizer
from torch import Tensor, nn
from torch.nn.utils import parametrize

from orbitrt.calibration.placement import ScaleGroup, moved_inputs, place
from orbitrt.calibration.qdq import LEVELS, SMALLEST_SCALE, WEIGHT_LEVELS, Plan
from orbitrt.calibration.surgery import is_layer, producer, session_exposing
from orbitrt.errors import OrbitrtError
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import folded, unfolded
from orbitrt.models.networks import DetectionNetwork
from orbitrt.models.watching import watch
from orbitrt.runtime.network import INPUT


def _quantizer(top: float) -> nn.Module:
    # Clipped values pass no gradient, so that the network learns to stay inside its ranges.
    config = QuantizerAttributeConfig(num_bits=8, narrow_range=False, pass_through_bwd=False)
    return TensorQuantizer(config, amax=top)


class _RoundedWeights(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.quantizer = _quantizer(float(LEVELS))

    def forward(self, weights: Tensor) -> Tensor:
        peaks = weights.detach().abs().amax((1, 2, 3), keepdim=True)
        scales = (peaks / WEIGHT_LEVELS).clamp(min=SMALLEST_SCALE)
        return self.quantizer(weights / scales) * scales


def _makers(
    network: DetectionNetwork, graph: gs.Graph, groups: Collection[ScaleGroup]
) -> dict[str, str]:
    """The module that makes each tensor. What is only moved was rounded before it moved."""
    tensors = graph.tensors()
    names = [n for g in groups for n in g.tensors if not moved_inputs(producer(tensors[n]))]
    probe = np.random.default_rng(0).random(graph.inputs[0].shape, np.float32)
    values = session_exposing(graph, names, optimise=False).run(names, {INPUT: probe})
    outputs = watch(network, torch.from_numpy(probe), lambda _, output: output.numpy())
    makers = {}
    for name, value in zip(names, values, strict=True):
        errors = {k: abs(v - value).max() for k, v in outputs.items() if v.shape == value.shape}
        if not min(errors.values(), default=np.inf) <= 1e-3 * max(abs(value).max(), 1):
            raise OrbitrtError(f"QAT cannot round {name} in this network: leave it out")
        makers[name] = min(errors, key=errors.__getitem__)  # of equals, the innermost
    return makers


def ranges_by_tensor(checkpoint: Checkpoint, graph: gs.Graph) -> dict[str, float]:
    makers = _makers(folded(checkpoint.network), graph, place(graph))
    return {k: checkpoint.ranges[name] for k, name in makers.items() if name in checkpoint.ranges}


class Simulation(nn.Module):
    """Computes what a plan's graph does, and passes gradients straight through the rounding."""

    def __init__(self, checkpoint: Checkpoint, graph: gs.Graph, plan: Plan) -> None:
        super().__init__()
        self.network = network = folded(checkpoint.network).requires_grad_()
        makers = _makers(network, graph, plan.ranges)
        self._ranges = {
            makers[name]: top
            for group, top in plan.ranges.items()
            for name in group.tensors
            if name in makers
        }
        self.quantizers = nn.ModuleList(map(_quantizer, self._ranges.values()))

        nodes = {node.name: node for node in graph.nodes if is_layer(node)}
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
        by_weights = {layer.weight.detach().numpy().tobytes(): layer for layer in layers}
        for name in (name for group in plan.ranges for name in group.convolutions):
            layer = by_weights[nodes[name].inputs[1].values.tobytes()]
            layer.bias.data = torch.tensor(plan.weights[name].bias)
            parametrize.register_parametrization(layer, "weight", _RoundedWeights())

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        def rounded(quantizer: nn.Module, *call: Any) -> Tensor:
            return quantizer(call[-1])

        hooks = [
            self.network.get_submodule(name).register_forward_hook(partial(rounded, quantizer))
            for name, quantizer in zip(self._ranges, self.quantizers, strict=True)
        ]
        outputs = self.network(images)
        for hook in hooks:
            hook.remove()
        return outputs

    @torch.no_grad()
    def result(self, start: Checkpoint, images: Tensor) -> Checkpoint:
        """With its weights rounded, so that an export's own rounding changes nothing."""
        network = folded(start.network)
        for name, parameter in network.named_parameters():
            path, _, attribute = name.rpartition(".")
            parameter.copy_(getattr(self.network.get_submodule(path), attribute))
        return replace(start, network=unfolded(network, images), ranges=self._ranges)
