"""Giving a static graph another input shape."""

import numpy as np
import onnx_graphsurgeon as gs

from orbitrt.calibration.surgery import set_constant, tail, with_shapes
from orbitrt.errors import OrbitrtError

_ANY_SIZE = {
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean"),
    *("Relu", "LeakyRelu", "HardSwish", "HardSigmoid", "Sigmoid", "Softmax", "Clip", "Gelu", "Erf"),
    *("BatchNormalization", "Transpose", "Concat", "Cast", "Identity", "Tanh", "Softplus"),
}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "MatMul"}


def set_batch_to_one(graph: gs.Graph) -> None:
    batch = graph.inputs[0].shape[0]
    graph.inputs[0].shape = [1, *graph.inputs[0].shape[1:]]
    for node in graph.nodes:
        if node.op == "Reshape" and isinstance(node.inputs[1], gs.Constant):
            first, *rest = node.inputs[1].values
            if batch > 1 and first > 0 and first % batch == 0:
                set_constant(node, 1, np.array([first // batch, *rest]))


def _adapt(node: gs.Node, old: np.ndarray, new: np.ndarray) -> bool:
    """Rewrite the sizes that a node holds. False if it depends on them in some other way."""
    constants = [t.values for t in node.inputs if isinstance(t, gs.Constant)]
    before, after = (list(t.shape or ()) for t in (node.inputs[0], node.outputs[0]))

    def is_map(shape: list[int]) -> bool:
        return len(shape) == 4 and not (old % shape[2:]).any() and len({*(old // shape[2:])}) == 1

    if node.op in _ARITHMETIC:  # a table of positions would be tied to the old size
        return all(set(constant.shape[-2:]) <= {1} for constant in constants)
    if node.op in ("Split", "Slice"):  # the channels may be cut, but not the picture
        return before[-1] == after[-1] and (before[2:] == after[2:] or not is_map(before))
    if node.op == "Resize":
        if len(node.inputs) == 4:
            set_constant(node, 3, np.array([*after[:2], *(after[2:] * new // old)]))
        return True
    if node.op == "Reshape" and len(before) == len(after) == 4:  # into and out of attention
        if is_map(before) and after[3] == before[2] * before[3]:
            set_constant(node, 1, np.array([*after[:3], -1]))
            return True
        if is_map(after) and before[3] == after[2] * after[3]:
            set_constant(node, 1, np.array([*after[:2], *(after[2:] * new // old)]))
            return True
    return node.op in _ANY_SIZE


def resize(graph: gs.Graph, size: tuple[int, int], strides: tuple[int, ...]) -> gs.Graph:
    frame = graph.inputs[0]
    old, new = np.array(frame.shape[2:]), np.array(size)
    mend = f"export the model again at {size[0]}x{size[1]}, or with dynamic shapes"
    if not strides:
        raise OrbitrtError(
            f"its decode is fixed to {old[0]}x{old[1]} and is not recognised: {mend}"
        )
    if (new % max(strides)).any():
        raise OrbitrtError(f"--imgsz must be in multiples of its stride, {max(strides)}")
    head = {node.name for node in tail(graph)}
    for node in graph.nodes:
        if node.name not in head and not _adapt(node, old, new):
            raise OrbitrtError(f"its {node.op} {node.name} is fixed to {old[0]}x{old[1]}: {mend}")
    frame.shape = [*frame.shape[:2], *size]
    return with_shapes(graph)
