"""Each backend's graph of a variant, derived from the master."""

import logging
import re

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from orbitrt.calibration import qdq
from orbitrt.calibration.qdq import Plan
from orbitrt.calibration.surgery import append, producer, reroute, stem, tail, to_model, with_shapes
from orbitrt.errors import needs_extra
from orbitrt.export.master import Master
from orbitrt.export.rewrites import take_bytes
from orbitrt.export.skipping import may_pay, skip_empty_levels
from orbitrt.runtime.backends import GraphRole
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.network import Precision


def _to_half(graph: gs.Graph, *, fp32_stem: bool, fp32_tail: bool) -> gs.Graph:
    """FP16 types inside, through ModelOpt. The input and outputs stay FP32."""
    with needs_extra("export"):  # it takes seconds to load, which an FP32 export is spared
        from modelopt.onnx.autocast.convert import convert_to_f16

    for name in ("modelopt.onnx", "modelopt.onnx.autocast", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    kept = [*(stem(graph) if fp32_stem else ()), *(tail(graph) if fp32_tail else ())]
    patterns = [f"^{re.escape(node.name)}$" for node in kept if "uantizeLinear" not in node.op]
    return gs.import_onnx(convert_to_f16(to_model(graph), nodes_to_exclude=patterns))


def _take_half(graph: gs.Graph) -> None:
    """Make the input FP16, which halves what the preprocessing kernel writes."""
    frame = graph.inputs[0]
    readers, frame.dtype = list(frame.outputs), np.float16
    widened = append(graph, "Cast", [frame], to=onnx.TensorProto.FLOAT)
    for reader in readers:
        if reader.op == "Cast" and reader.attrs["to"] == onnx.TensorProto.FLOAT16:
            reroute(reader.outputs[0].outputs, reader.outputs[0], frame)
        else:
            reroute([reader], frame, widened)


def _give_half(graph: gs.Graph) -> None:
    """Drop the casts before the outputs: the decode kernel reads FP16."""
    for position, output in enumerate(graph.outputs):
        if (cast := producer(output)) is not None and cast.op == "Cast":
            half = graph.outputs[position] = cast.inputs[0]
            half.name, output.name = output.name, f"{output.name}/fp32"
            half.dtype, half.shape = np.float16, output.shape


def roles(precision: Precision, camera: Camera) -> list[GraphRole]:
    every: list[GraphRole] = ["cpu", "cpu_deep", "gpu", "gpu_half"]
    return every[1 if camera.deep else 0 : 4 if precision == "int8" else 3]


def derive(
    master: Master, role: GraphRole, precision: Precision, camera: Camera, plan: Plan | None = None
) -> bytes:
    graph, for_cpu = master.graph.copy(), role in ("cpu", "cpu_deep")
    reads_frame = [node.name for node in graph.inputs[0].outputs]
    int8_stem = {}
    if plan is not None:
        qdq.insert(graph, plan, for_cpu=for_cpu)
        in_int8 = {name for group in plan.ranges for name in group.convolutions}
        int8_stem = {name: plan.weights[name] for name in reads_frame if name in in_int8}
    if precision == "fp16" or role == "gpu_half":
        graph = _to_half(
            with_shapes(graph),
            fp32_stem=for_cpu or camera.deep,
            fp32_tail=master.network.decodes_itself,
        )
        if not for_cpu and not master.network.decodes_itself:
            _give_half(graph)
    if role == "cpu":
        take_bytes(graph, int8_stem)
    elif not for_cpu and precision != "fp32" and not camera.deep:
        _take_half(graph)
    if for_cpu and may_pay(master.graph):
        graph = skip_empty_levels(graph, master.network)
    return bytes(to_model(graph).SerializeToString())
