"""An ONNX graph as the kernels that TensorRT would fuse it into, for the Orin predictor."""

import math

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from orbitrt.calibration.surgery import producer, with_shapes
from orbitrt.hardware.orin import ATTENTION, DENSE, DEPTHWISE, LAYER, MOVE
from orbitrt.runtime.bundle import Bundle, Variant

# These change no memory, or are written in place by the layer before.
_FREE = {
    "Cast",
    "Concat",
    "DequantizeLinear",
    "Flatten",
    "Identity",
    "QuantizeLinear",
    "Reshape",
    "Shape",
    "Squeeze",
    "Unsqueeze",
}
# These join the kernel that makes one of their inputs.
_POINTWISE = {
    "Add",
    "BatchNormalization",
    "Clip",
    "Div",
    "Erf",
    "Exp",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Mul",
    "Pow",
    "Relu",
    "Sigmoid",
    "Sqrt",
    "Sub",
    "Tanh",
}
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def _size(tensor: gs.Tensor) -> int:
    return math.prod(side if isinstance(side, int) else 1 for side in tensor.shape or ())


def _product(node: gs.Node, is_learnt: bool) -> tuple[int, float, float, float, float]:
    first, second, size = node.inputs[0], node.inputs[1], _size(node.outputs[0])
    if node.op in ("Gemm", "MatMul"):
        outputs = node.outputs[0].shape[-1]
        return DENSE if is_learnt else ATTENTION, size / outputs, first.shape[-1], outputs, 1
    outputs, inputs, *window = second.shape
    kind = DEPTHWISE if inputs == 1 and node.attrs.get("group", 1) > 1 else DENSE
    cells = (size if node.op == "Conv" else _size(first)) / outputs
    return kind, cells, inputs, outputs, math.prod(window)


def count_layers(graph: gs.Graph) -> np.ndarray:
    """The graph must have its shapes. Its first input is the frame, and any other is a weight."""
    from_frame, fusing, rows = {graph.inputs[0].name}, set[int](), []
    for node in graph.nodes:
        data = [tensor for tensor in node.inputs if tensor.name in from_frame]
        if not data:
            continue
        from_frame.update(tensor.name for tensor in node.outputs)
        follows_a_kernel = any(id(producer(tensor)) in fusing for tensor in data)
        if node.op in _POINTWISE | _PRODUCTS or ("uantize" in node.op and follows_a_kernel):
            fusing.add(id(node))
        if node.op in _FREE or (node.op in _POINTWISE and follows_a_kernel):
            continue
        written = sum(map(_size, node.outputs))
        read = written if node.op in ("Gather", "Slice") else sum(map(_size, data))
        shape = _product(node, len(data) == 1) if node.op in _PRODUCTS else (MOVE, 0, 0, 0, 0)
        rows.append((*shape, read + written))
    return np.array(rows, LAYER)


def layers_of_variant(bundle: Bundle, variant: Variant) -> np.ndarray:
    model = onnx.load_from_string(bundle.read(variant.graphs["gpu"].file))
    return count_layers(with_shapes(gs.import_onnx(model)))
