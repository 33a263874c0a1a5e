"""What calibration images say about each tensor, turned into plans by ModelOpt's calibrators."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs
import torch
from modelopt.torch.quantization.calib import HistogramCalibrator

from orbitrt.calibration.placement import ScaleGroup, moved_inputs
from orbitrt.calibration.qdq import HISTOGRAM_METHODS, SMALLEST_SCALE, WEIGHT_LEVELS, Plan, Weights
from orbitrt.calibration.surgery import producer, session_exposing
from orbitrt.progress import track
from orbitrt.runtime.frames import naming, read_image
from orbitrt.runtime.letterbox import Preprocessor
from orbitrt.runtime.network import INPUT

# Keeps time bounded on large inputs, and the histograms' 32-bit counts from overflowing.
_MOST_VALUES_PER_TENSOR = 1_000_000


def quantize_weights(convolution: gs.Node, input_means: np.ndarray) -> Weights:
    """Round for each output channel, and take the mean error of that out of the bias."""
    weights = convolution.inputs[1].values
    scales = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / WEIGHT_LEVELS, SMALLEST_SCALE)
    levels = np.round(weights / scales[:, None, None, None])
    error = (weights - levels * scales[:, None, None, None]).sum(axis=(2, 3))
    groups = convolution.attrs.get("group", 1)
    means = np.repeat(input_means.reshape(groups, -1), len(weights) // groups, axis=0)
    bias = (error * means).sum(axis=1) + sum(tensor.values for tensor in convolution.inputs[2:])
    return Weights(levels.astype(np.int8), scales.astype(np.float32), bias.astype(np.float32))


@dataclass(frozen=True)
class Statistics:
    peaks: Mapping[ScaleGroup, float]
    histograms: Mapping[ScaleGroup, HistogramCalibrator]
    weights: Mapping[str, Weights]

    def plan(self, method: str) -> Plan:
        ranges = dict(self.peaks)
        if method != "max":
            for group, histogram in self.histograms.items():
                top = float(histogram.compute_amax(**HISTOGRAM_METHODS[method]))
                ranges[group] = top or ranges[group]  # a tensor that is nearly all zeros
        return Plan(method, ranges, self.weights)


def observe(
    graph: gs.Graph, groups: Sequence[ScaleGroup], images: Sequence[Path], preprocess: Preprocessor
) -> Statistics:
    tensors, nodes = graph.tensors(), {node.name: node for node in graph.nodes}
    names = [name for group in groups for name in group.tensors]
    session = session_exposing(graph, names)

    def activations(description: str) -> Iterator[dict[str, np.ndarray]]:
        for image in track(images, description):
            pixels = read_image(image)
            with naming(image):
                preprocess(pixels)
            feed = {INPUT: preprocess.tensor}
            yield feed | dict(zip(names, session.run(names, feed), strict=False))

    peaks, means = dict.fromkeys(groups, 1e-6), dict.fromkeys([INPUT, *names], np.zeros(1))
    for values in activations("calibrating: ranges"):
        for name in means:
            means[name] = means[name] + values[name].mean(axis=(0, 2, 3)) / len(images)
        for group in groups:
            peaks[group] = max(
                [peaks[group], *(float(abs(values[n]).max()) for n in group.tensors)]
            )

    # The first values that a calibrator sees fix its bins, so those are the group's peak.
    histograms = {group: HistogramCalibrator() for group in groups if group.tensors}
    for group, histogram in histograms.items():
        histogram.collect(torch.tensor([peaks[group]]))
    for values in activations("calibrating: histograms"):
        for group, histogram in histograms.items():
            for name in group.tensors:
                if not moved_inputs(producer(tensors[name])):  # its values are counted already
                    step = values[name].size // _MOST_VALUES_PER_TENSOR | 1
                    histogram.collect(torch.from_numpy(abs(values[name].ravel()[::step])))

    weights = {
        name: quantize_weights(nodes[name], means[nodes[name].inputs[0].name])
        for group in groups
        for name in group.convolutions
    }
    return Statistics(peaks, histograms, weights)
