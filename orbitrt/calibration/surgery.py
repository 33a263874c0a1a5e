"""Small operations on ONNX graphs that quantization and export share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from numpy.typing import DTypeLike

from orbitrt.runtime.backends.onnxruntime import create_session

# The newest that JetPack 6's TensorRT and ONNX Runtime both read.
IR_VERSION = 9


def append(
    graph: gs.Graph,
    op: str,
    inputs: Sequence[Any],
    dtype: DTypeLike = np.float32,
    **attributes: Any,
) -> gs.Variable:
    """Add a node and return its output. Inputs that are not tensors become constants."""
    name = f"{inputs[0].name if isinstance(inputs[0], gs.Tensor) else ''}/{op}_{len(graph.nodes)}"
    tensors = [
        value if isinstance(value, gs.Tensor) else gs.Constant(f"{name}.{at}", np.asarray(value))
        for at, value in enumerate(inputs)
    ]
    output = gs.Variable(f"{name}_output", dtype)
    graph.nodes.append(gs.Node(op, name, attributes, tensors, [output]))
    return output


def reroute(readers: Iterable[gs.Node], old: gs.Tensor, new: gs.Tensor) -> None:
    for reader in list(readers):
        reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]


def set_constant(node: gs.Node, position: int, values: np.ndarray) -> None:
    """Give a node a constant of its own, since the old one may be shared."""
    constant = gs.Constant(f"{node.name}.input{position}", np.ascontiguousarray(values))
    node.inputs = [*node.inputs[:position], constant, *node.inputs[position + 1 :]]


def producer(tensor: gs.Tensor) -> gs.Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def to_model(graph: gs.Graph) -> onnx.ModelProto:
    model = gs.export_onnx(graph.cleanup().toposort())
    model.ir_version = IR_VERSION
    return model


def with_shapes(graph: gs.Graph) -> gs.Graph:
    """A copy in which every shape and type is worked out afresh from the input."""
    model = to_model(graph)
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return gs.import_onnx(onnx.shape_inference.infer_shapes(model, data_prop=True))


def session_exposing(graph: gs.Graph, names: Iterable[str], *, optimise: bool = True) -> Any:
    """An ONNX Runtime session in which these inner tensors are outputs too."""
    model = to_model(graph.copy())
    present = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in present)
    return create_session(model.SerializeToString(), optimise=optimise)


def is_layer(node: gs.Node) -> bool:
    """Whether this is a learned convolution. DFL's fixed 0, 1, 2, ... is part of the decode."""
    if node.op != "Conv" or not isinstance(node.inputs[1], gs.Constant):
        return False
    weights = node.inputs[1].values
    return not (len(weights) == 1 and np.array_equal(weights.ravel(), np.arange(weights.size)))


def tail(graph: gs.Graph) -> list[gs.Node]:
    """The nodes with no layer after them: the head's last convolutions, and the decode."""
    feeds_layer: set[int] = set()
    for node in reversed(graph.nodes):
        readers = [reader for output in node.outputs for reader in output.outputs]
        if any(is_layer(reader) or id(reader) in feeds_layer for reader in readers):
            feeds_layer.add(id(node))
    return [node for node in graph.nodes if id(node) not in feeds_layer]


def stem(graph: gs.Graph) -> list[gs.Node]:
    """The nodes with no layer before them: the first convolution, and whatever prepares for it."""
    follows_layer: set[int] = set()
    for node in graph.nodes:
        sources = [source for tensor in node.inputs for source in tensor.inputs]
        if any(is_layer(source) or id(source) in follows_layer for source in sources):
            follows_layer.add(id(node))
    return [node for node in graph.nodes if id(node) not in follows_layer]
