"""A user's ONNX file, brought to one form: static, FP32, folded and in order."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxslim
from google.protobuf.message import DecodeError

from orbitrt.calibration.qdq import LEVELS
from orbitrt.calibration.surgery import producer, reroute, to_model, with_shapes
from orbitrt.errors import OrbitrtError, one_line
from orbitrt.runtime.network import INPUT

# Per-channel DQ needs 13, and TensorRT 10.3 reads up to 20.
_OPSETS, _CONVERT_TO_OPSET = range(13, 21), 19
_INTEGER_OPS = ("QLinear", "DynamicQuantize", "ConvInteger", "MatMulInteger")
_WRONG_FILES = {
    (".pt", ".pth"): "a PyTorch checkpoint, which is a pickle and is never loaded",
    (".engine", ".plan", ".trt"): (
        "a TensorRT engine (with a JSON header, if from Ultralytics), tied to where it was built"
    ),
}


@dataclass(frozen=True)
class SourceModel:
    graph: gs.Graph
    metadata: dict[str, Any]
    has_plugin_nms: bool
    given_ranges: dict[str, float]
    """The ranges of a file that came with Q/DQ, by tensor."""

    @property
    def names(self) -> tuple[str, ...] | None:
        names = self.metadata.get("names")
        if isinstance(names, dict):
            names = [names[key] for key in sorted(names, key=int)]
        return tuple(map(str, names)) if isinstance(names, list) and names else None


def _parse(text: str) -> Any:
    try:
        return ast.literal_eval(text)  # Ultralytics writes str() of each value, not JSON
    except (ValueError, SyntaxError):
        return text


def load_onnx(path: Path) -> onnx.ModelProto:
    for suffixes, kind in _WRONG_FILES.items():
        if path.suffix.lower() in suffixes:
            raise OrbitrtError(f"this is {kind}: give the model's ONNX export")
    try:
        model = onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise OrbitrtError(f"cut short, or not an ONNX file: {one_line(error)}") from error
    if not model.graph.node or not model.opset_import:
        raise OrbitrtError("cut short, or not an ONNX file: it has no whole graph")
    return model


def _widen_to_fp32(graph: gs.Graph) -> None:
    for node in graph.nodes:
        if node.op == "Cast" and node.attrs["to"] == onnx.TensorProto.FLOAT16:
            node.attrs["to"] = onnx.TensorProto.FLOAT
    in_attributes = [value for node in graph.nodes for value in node.attrs.values()]
    for tensor in (*graph.tensors().values(), *in_attributes):
        if isinstance(tensor, gs.Constant) and tensor.dtype == np.float16:
            tensor.values = tensor.values.astype(np.float32)
        elif isinstance(tensor, gs.Variable) and tensor.dtype == np.float16:
            tensor.dtype = np.float32


def _lift_qdq(graph: gs.Graph) -> dict[str, float]:
    """Take symmetric INT8 Q/DQ out, keeping its rounded weights and returning its ranges."""
    unusable = OrbitrtError(
        "it is already quantized, and not as the symmetric INT8 Q/DQ that TensorRT needs: "
        "give the float model, and orbitrt will quantize it"
    )
    if any(node.op.startswith(_INTEGER_OPS) for node in graph.nodes):
        raise unusable
    ranges = {}
    dequantizers = [node for node in graph.nodes if node.op == "DequantizeLinear"]
    if dequantizers:
        graph.fold_constants()  # scales may come through Constant and Identity nodes
    for node in dequantizers:
        levels, *parameters = node.inputs
        if len(parameters) < 2 or not all(isinstance(p, gs.Constant) for p in parameters):
            raise unusable
        scale, zero = (parameter.values for parameter in parameters)
        if zero.any() or zero.dtype not in (np.int8, np.int32):
            raise unusable
        quantizer = producer(levels)
        if quantizer is not None and quantizer.op != "QuantizeLinear":
            raise unusable
        source = levels if quantizer is None else quantizer.inputs[0]
        if isinstance(source, gs.Constant):
            values, axis = source.values, node.attrs.get("axis", 1) % source.values.ndim
            scale = scale.reshape(-1, *[1] * (values.ndim - axis - 1))
            values = values if quantizer is None else np.round(values / scale).clip(-128, LEVELS)
            source = gs.Constant(f"{node.outputs[0].name}/rounded", np.float32(values * scale))
        else:
            ranges[source.name] = float(scale.max()) * LEVELS
        reroute(node.outputs[0].outputs, node.outputs[0], source)
    return ranges


def _fix_input(graph: gs.Graph, size: tuple[int, int] | None) -> None:
    """Make a dynamic input static. A static one is resized later, once the decode is gone."""
    frame = graph.inputs[0]
    shape = list(frame.shape or ())
    if len(graph.inputs) != 1 or len(shape) != 4 or shape[1] not in (1, 3):
        shapes = ", ".join(str(tensor.shape) for tensor in graph.inputs)
        raise OrbitrtError(f"its input is {shapes}: a detector takes one [batch, 1 or 3, H, W]")
    if frame.dtype != np.float32:
        raise OrbitrtError(f"its input is {frame.dtype}: give an export that takes floats, 0 to 1")
    is_static = [isinstance(length, int) and length > 0 for length in shape]
    if not all(is_static[2:]):
        if size is None:
            raise OrbitrtError("its input size is dynamic and not in its metadata: give --imgsz")
        shape[2:] = size
    frame.shape = [shape[0] if is_static[0] else 1, *shape[1:]]


def normalise(model: onnx.ModelProto, size: tuple[int, int] | None) -> SourceModel:
    metadata = {entry.key: _parse(entry.value) for entry in model.metadata_props}
    if (task := metadata.get("task", "detect")) != "detect":
        raise OrbitrtError(f"its task is {task}, and orbitrt runs detection models only")
    stride = metadata.get("stride")
    if size and isinstance(stride, int) and stride > 0 and any(side % stride for side in size):
        raise OrbitrtError(f"--imgsz must be in multiples of its stride, {stride}")

    graph = gs.import_onnx(model).toposort()
    plugin = next((node for node in graph.nodes if "NMS" in node.op and "TRT" in node.op), None)
    if plugin is not None:  # only TensorRT could run it, so stop at what it reads
        graph.outputs = [tensor.to_variable(np.float32) for tensor in plugin.inputs[:2]]
    _widen_to_fp32(graph.cleanup())
    given_ranges = _lift_qdq(graph)
    exported_size = metadata.get("imgsz")
    _fix_input(graph, size or (tuple(exported_size) if isinstance(exported_size, list) else None))

    try:
        model = to_model(with_shapes(graph))
        if graph.opset not in _OPSETS:
            model = onnx.version_converter.convert_version(model, _CONVERT_TO_OPSET)
        graph = with_shapes(gs.import_onnx(onnxslim.slim(model)))
    except (RuntimeError, onnx.shape_inference.InferenceError) as error:
        raise OrbitrtError(f"its graph is not valid at this size: {one_line(error)}") from error
    graph.inputs[0].name = INPUT
    seen = set()
    for index, node in enumerate(graph.nodes):  # plans refer to nodes by name
        if not node.name or node.name in seen:
            node.name = f"{node.op}_at_{index}"
        seen.add(node.name)
    return SourceModel(graph, metadata, plugin is not None, given_ranges)
