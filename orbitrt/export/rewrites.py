"""Rewrites that leave what a graph computes unchanged."""

import itertools

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from orbitrt.calibration.qdq import Weights, dequantize_weights
from orbitrt.calibration.surgery import append, is_layer, producer, reroute, set_constant
from orbitrt.runtime.network import INPUT

_POINTWISE = {"Relu", "LeakyRelu", "HardSwish", "HardSigmoid", "Sigmoid", "Mul"}


def _activation_chain(tensor: gs.Tensor) -> list[gs.Node] | None:
    """A convolution and the activation that turns it into `tensor`, if nothing else reads them."""
    node = producer(tensor)
    if node is None or is_layer(node):
        return None if node is None else [node]
    if node.op not in _POINTWISE:
        return None
    chains = [_activation_chain(source) for source in node.inputs]
    if not all(chains) or len({id(chain[0]) for chain in chains if chain}) > 1:
        return None
    return list({id(n): n for chain in (*chains, [node]) for n in chain or ()}.values())


def _join_the_parts(split: gs.Node) -> None:
    """Undo onnxslim, which has a Concat of all the parts read the whole instead."""
    whole = split.inputs[0]
    for node in [n for n in whole.outputs if n.op == "Concat" and n.attrs["axis"] == 1]:
        node.inputs = [p for t in node.inputs for p in (split.outputs if t is whole else [t])]


def split_convolutions(graph: gs.Graph) -> None:
    """Write Conv, activation, Split (as in C2f) as one convolution for each part.

    It saves a copy, and TensorRT on Orin fails on a dequantize that follows a slice.
    """
    for split in [
        node for node in graph.nodes if node.op == "Split" and node.attrs.get("axis") == 1
    ]:
        chain = _activation_chain(split.inputs[0])
        if chain is None or chain[0].attrs.get("group", 1) != 1:
            continue
        _join_the_parts(split)
        inside = {id(node) for node in (*chain, split)}
        if any(id(reader) not in inside for node in chain for reader in node.outputs[0].outputs):
            continue
        parts = list(split.outputs)
        split.outputs.clear()
        edges = itertools.pairwise(np.cumsum([0, *(part.shape[1] for part in parts)]))
        for index, (part, (start, end)) in enumerate(zip(parts, edges, strict=True)):
            copies = {chain[-1].outputs[0].name: part}
            for node in chain:
                output = node.outputs[0].name
                copies.setdefault(output, gs.Variable(f"{output}.{index}", np.float32))
                inputs = [copies.get(tensor.name, tensor) for tensor in node.inputs]
                copy = gs.Node(
                    node.op, f"{node.name}.{index}", node.attrs, inputs, [copies[output]]
                )
                graph.nodes.append(copy)
                if node is chain[0]:
                    for position in range(1, len(inputs)):
                        set_constant(copy, position, inputs[position].values[start:end])
    graph.cleanup().toposort()


def take_bytes(graph: gs.Graph, int8_stem: dict[str, Weights]) -> None:
    """Make the input uint8 NHWC in BGR, as OpenCV leaves it.

    Scaling and channel order fold into the first convolution. Those named in `int8_stem` then
    run in integers on the frame's own bytes.
    """
    frame = graph.inputs[0]
    readers, (_, channels, height, width) = list(frame.outputs), frame.shape
    frame.name, pixels = "unused", gs.Variable(INPUT, np.uint8, [1, height, width, channels])
    graph.inputs = [pixels]
    # Converted before the transpose, which OpenVINO then drops as a no-op.
    if int8_stem:
        counts = append(graph, "DequantizeLinear", [pixels, np.float32(1 / 255), np.uint8(0)])
    else:
        counts = append(graph, "Cast", [pixels], to=onnx.TensorProto.FLOAT)
    planes = append(graph, "Transpose", [counts], perm=[0, 3, 1, 2])
    divisor = np.float32(1 if int8_stem else 255)

    for reader in readers:
        source = planes
        if weights := int8_stem.get(reader.name):
            as_bgr = Weights(weights.levels[:, ::-1].copy(), weights.scales, weights.bias)
            reader.inputs[1] = dequantize_weights(graph, reader, as_bgr)
        elif is_layer(reader) and reader.attrs.get("group", 1) == 1:
            set_constant(reader, 1, reader.inputs[1].values[:, ::-1] / divisor)
        else:  # nothing to fold into, as with the slices of an early YOLOv5
            as_rgb = append(graph, "Gather", [planes, np.arange(channels)[::-1].copy()], axis=1)
            source = append(graph, "Div", [as_rgb, divisor])
        reroute([reader], frame, source)
