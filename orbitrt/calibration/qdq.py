"""A quantization plan, and its Q/DQ nodes written into a graph."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from orbitrt.calibration.placement import ScaleGroup, moved_inputs
from orbitrt.calibration.surgery import append, producer, reroute, set_constant

LEVELS = 127
# An x86 CPU without VNNI adds two products in 16 bits, which 2 * 255 * 64 just fits.
WEIGHT_LEVELS = 64
SMALLEST_SCALE = 1e-7  # still positive in FP16
# Stars on a dark sky make long tails, and which cut suits them differs from model to model.
HISTOGRAM_METHODS: dict[str, dict[str, Any]] = {
    "percentile-99.999": {"method": "percentile", "percentile": 99.999},
    "percentile-99.99": {"method": "percentile", "percentile": 99.99},
    "entropy": {"method": "entropy", "stride": 32},
}
METHODS = (*HISTOGRAM_METHODS, "max")


@dataclass(frozen=True, eq=False)
class Weights:
    """A convolution's INT8 weights, a scale for each output channel, and its float bias."""

    levels: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    def dequantized(self) -> np.ndarray:
        return (self.levels.T * self.scales).T.astype(np.float32)


@dataclass(frozen=True)
class Plan:
    """The largest value of each group that runs in INT8. Groups left out stay in float."""

    method: str
    ranges: Mapping[ScaleGroup, float]
    weights: Mapping[str, Weights]
    images: int = 0

    def without(self, groups: Collection[ScaleGroup]) -> "Plan":
        return replace(self, ranges={g: top for g, top in self.ranges.items() if g not in groups})


def fake_quantize(graph: gs.Graph, tensor: gs.Tensor, top: float, zero: np.integer) -> gs.Variable:
    scale = np.float32(max(top, 1e-6) / LEVELS)
    levels = append(graph, "QuantizeLinear", [tensor, scale, zero], zero.dtype)
    return append(graph, "DequantizeLinear", [levels, scale, zero])


def dequantize_weights(graph: gs.Graph, convolution: gs.Node, weights: Weights) -> gs.Variable:
    levels = gs.Constant(f"{convolution.name}.int8", weights.levels)
    zeros = np.zeros(len(weights.scales), np.int8)
    return append(graph, "DequantizeLinear", [levels, weights.scales, zeros], axis=0)


def insert(graph: gs.Graph, plan: Plan, *, for_cpu: bool) -> None:
    """Write the plan into a graph. Its two forms compute the same numbers.

    TensorRT needs signed values and a pair on every tensor. OpenVINO miscomputes signed
    activations on some CPUs, so there they are uint8 around 128; and it spends a pass on each
    pair after a concat, pool or resize, whose output is already rounded.
    """
    zero = np.uint8(128) if for_cpu else np.int8(0)
    tensors, nodes = graph.tensors(), {node.name: node for node in graph.nodes}
    for group, top in plan.ranges.items():
        for tensor in map(tensors.get, group.tensors):
            if not (for_cpu and moved_inputs(producer(tensor))):
                readers = list(tensor.outputs)
                reroute(readers, tensor, fake_quantize(graph, tensor, top, zero))
        for convolution in map(nodes.__getitem__, group.convolutions):
            weights = plan.weights[convolution.name]
            if convolution.inputs[0].name == graph.inputs[0].name:
                # On a float frame this layer runs in float, with the same rounded weights.
                set_constant(convolution, 1, weights.dequantized())
            else:
                convolution.inputs[1] = dequantize_weights(graph, convolution, weights)
            set_constant(convolution, 2, weights.bias)
