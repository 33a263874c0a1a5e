"""Finding an anchor-free head by its structure, and proving the find on a probe frame."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from orbitrt.calibration.surgery import append, is_layer, tail
from orbitrt.runtime.network import Network

Levels = Sequence[gs.Tensor]


def last_convolutions(graph: gs.Graph) -> list[gs.Tensor]:
    """The outputs of the head's last convolutions that have a known shape, finest first."""
    outputs = [node.outputs[0] for node in tail(graph) if is_layer(node)]
    if not all(
        len(t.shape or ()) == 4 and all(isinstance(n, int) for n in t.shape) for t in outputs
    ):
        return []
    return sorted(outputs, key=lambda tensor: -tensor.shape[2])


def _readings(graph: gs.Graph) -> Iterator[tuple[Network, Levels, Levels]]:
    """Each way to read the last convolutions as a box branch and a class branch per level."""
    _, channels, height, width = graph.inputs[0].shape
    grids = itertools.groupby(last_convolutions(graph), lambda tensor: tuple(tensor.shape[2:]))
    levels = {grid: list(tensors) for grid, tensors in grids}
    strides = tuple(height // rows for rows, _ in levels)
    if not levels or any(
        len(tensors) != 2 or (rows * stride, columns * stride) != (height, width)
        for ((rows, columns), tensors), stride in zip(levels.items(), strides, strict=True)
    ):
        return
    for choice in itertools.product(*map(itertools.permutations, levels.values())):
        boxes, scores = zip(*choice, strict=True)
        box_widths, classes = ({t.shape[1] for t in branch} for branch in (boxes, scores))
        if len(box_widths) == len(classes) == 1 and min(box_widths) % 4 == 0:
            network = Network(height, width, channels, min(classes), strides, min(box_widths) // 4)
            yield network, boxes, scores


def by_cell(levels: Levels, probed: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([probed[t.name][0].reshape(t.shape[1], -1).T for t in levels])


def _is_computed(table: np.ndarray, columns: slice, probed: Mapping[str, np.ndarray]) -> bool:
    """Whether the graph makes this [cells, n] table, alone or as these columns of a wider one."""
    tensors = (value[0] for value in probed.values() if value.ndim == 3 and len(value))
    views = (view[:, columns] for tensor in tensors for view in (tensor, tensor.T))
    return any(
        v.shape == table.shape and np.allclose(v, table, 1e-3, 1e-6 + 1e-5 * table.max())
        for v in views
    )


def find_head(
    graph: gs.Graph, probed: Mapping[str, np.ndarray]
) -> tuple[Network, Levels, Levels] | None:
    """The reading under which the runtime's decode gives the numbers that the graph's own does."""
    operators = {node.op for node in tail(graph)}
    for network, boxes, scores in _readings(graph):
        corners = network.corners(by_cell(boxes, probed), np.arange(len(network.anchors)))
        starts, ends = corners[:, :2], corners[:, 2:]
        centred = np.hstack([(starts + ends) / 2, ends - starts])
        chances = network.probabilities(by_cell(scores, probed))
        # Scores that are reweighted after the sigmoid would not survive the cut.
        reaches_output = "NonMaxSuppression" in operators or any(
            np.isclose(probed[output.name], chances.max(), 1e-4, 1e-6).any()
            for output in graph.outputs
        )
        if (
            reaches_output
            and _is_computed(chances, slice(-network.classes, None), probed)
            and any(_is_computed(table, slice(4), probed) for table in (corners, centred))
        ):
            is_end_to_end = "TopK" in operators and "NonMaxSuppression" not in operators
            return replace(network, needs_nms=not is_end_to_end), boxes, scores
    return None


def join_levels(graph: gs.Graph, levels: Levels) -> gs.Variable:
    """One [1, cells, channels] tensor. Channels come last, as the CPU kernels leave them."""
    flat = [
        append(graph, "Reshape", [append(graph, "Transpose", [t], perm=[0, 2, 3, 1]), shape])
        for t in levels
        for shape in [np.array([1, -1, t.shape[1]])]
    ]
    return append(graph, "Concat", flat, axis=1)
