"""Where Q/DQ goes. The rules are those under which TensorRT fuses it away.

- A convolution's input is quantized, so nothing is quantized between it and its activation.
- A concat, split, pool or resize has one scale for all that enters and leaves it.
- Of a residual sum only the skip input is quantized; the other stays fused to its convolution.
- The frame is never quantized, which would halve its grey levels; nor are the head's last
  convolutions and what follows them, since boxes and scores cannot share a scale.
- Nothing inside a module that is named `attention` is quantized.
"""

from dataclasses import dataclass

import onnx_graphsurgeon as gs
from scipy.cluster.hierarchy import DisjointSet

from orbitrt.calibration.surgery import is_layer, producer, stem, tail

_ACTIVATIONS = {"Relu", "LeakyRelu", "HardSwish", "Clip", "Sigmoid", "HardSigmoid", "Mul"}
_ATTENTION = {"MatMul", "Reshape", "Transpose"}


@dataclass(frozen=True)
class ScaleGroup:
    """Tensors that share a scale, and the convolutions that read them: INT8 or float together."""

    tensors: tuple[str, ...]
    convolutions: tuple[str, ...]


def moved_inputs(node: gs.Node | None) -> list[gs.Tensor]:
    """The inputs of a node that only moves values, and so commutes with rounding them."""
    if node is None:
        return []
    if node.op == "Concat":
        return list(node.inputs)
    is_nearest = node.op == "Resize" and node.attrs.get("mode", "nearest") == "nearest"
    return [node.inputs[0]] if is_nearest or node.op in ("Split", "MaxPool") else []


def _is_fused_branch(tensor: gs.Tensor) -> bool:
    """Whether a convolution, perhaps with its activation, makes this tensor for one reader."""
    node = producer(tensor)
    while node is not None and node.op in _ACTIVATIONS:
        node = producer(node.inputs[0])
    return node is not None and is_layer(node) and len(tensor.outputs) == 1


def _skip_input(node: gs.Node) -> gs.Tensor | None:
    if node.op != "Add":
        return None
    for skip, branch in (node.inputs, node.inputs[::-1]):
        source = producer(skip)
        if _is_fused_branch(branch) and source is not None and source.op not in _ATTENTION:
            return skip
    return None


def place(graph: gs.Graph) -> list[ScaleGroup]:
    """The graph's groups in the order it runs. The first convolution's has no tensors."""
    first, last = ({node.name for node in part(graph)} for part in (stem, tail))
    in_float = first | last | {node.name for node in graph.nodes if "/attention/" in node.name}
    body = [node for node in graph.nodes if node.name not in in_float]
    layers = [node for node in body if is_layer(node)]
    waiting = [layer.inputs[0] for layer in layers]
    waiting += [skip for node in body if (skip := _skip_input(node)) is not None]
    tied, seen = DisjointSet(tensor.name for tensor in waiting), set()
    while waiting:
        tensor = waiting.pop()
        if tensor.name in seen:
            continue
        seen.add(tensor.name)
        if inputs := moved_inputs(producer(tensor)):
            for other in (*inputs, *tensor.inputs[0].outputs):
                tied.add(other.name)
                tied.merge(tensor.name, other.name)
                waiting.append(other)

    members: dict[str, list[str]] = {}
    for name in graph.tensors():
        if name in tied:
            members.setdefault(tied[name], []).append(name)
    groups = [
        ScaleGroup(tuple(names), tuple(n.name for n in layers if n.inputs[0].name in names))
        for names in members.values()
    ]
    reads_frame = [n.name for n in graph.inputs[0].outputs if is_layer(n) and n.name not in last]
    return [ScaleGroup((), tuple(reads_frame)), *groups] if reads_frame else groups
