"""An exact rewrite for CPUs: a level's box branch runs only if one of its cells has an object.

Whole levels, not single cells, so that a crowded frame needs no other path and can lose no box.
"""

import math

import numpy as np
import onnx_graphsurgeon as gs

from orbitrt.calibration.surgery import append, producer, reroute, with_shapes
from orbitrt.runtime.network import FLOOR, Network

# A branch costs about as much to guard as a third of this many products take.
LEAST_PRODUCTS = 10**7


def _ancestors(tensor: gs.Tensor, short_of: dict[int, gs.Node]) -> dict[int, gs.Node]:
    found, waiting = dict[int, gs.Node](), [tensor]
    while waiting:
        node = producer(waiting.pop())
        if node is not None and id(node) not in found and id(node) not in short_of:
            found[id(node)] = node
            waiting += node.inputs
    return found


def _products(nodes: list[gs.Node]) -> int:
    convolutions = (node for node in nodes if node.op == "Conv")
    return sum(
        math.prod(n.inputs[1].shape[1:]) * math.prod(n.outputs[0].shape) for n in convolutions
    )


def _branch(nodes: list[gs.Node], output: gs.Tensor, opset: int) -> gs.Graph:
    """With its own DequantizeLinear on what comes in, or its first layer would run in float."""
    own, body = {id(node) for node in nodes}, gs.Graph([], [], [output], opset=opset)
    for node in nodes:
        for tensor in list(node.inputs):
            source = producer(tensor)
            if source is not None and id(source) not in own and source.op == "DequantizeLinear":
                levels, *constants = source.inputs
                inputs = [levels, *(constant.values for constant in constants)]
                reroute([node], tensor, append(body, source.op, inputs, **source.attrs))
    body.nodes += nodes
    return body


def _zeros(like: gs.Tensor, opset: int) -> gs.Graph:
    zeros = gs.Variable(f"{like.name}/skipped", np.float32, like.shape)
    value = gs.Constant(f"{zeros.name}.value", np.zeros(like.shape, np.float32))
    return gs.Graph(
        [gs.Node("Constant", None, {"value": value}, [], [zeros])], [], [zeros], opset=opset
    )


def may_pay(master: gs.Graph) -> bool:
    return _products(master.nodes) >= LEAST_PRODUCTS


def skip_empty_levels(graph: gs.Graph, network: Network) -> gs.Graph:
    """If any level is worth it, the graph gets a second input: the least score of an object."""
    graph = with_shapes(graph)
    boxes, scores = graph.outputs
    joined = producer(boxes)
    if joined is None or joined.op != "Concat" or len(joined.inputs) != len(network.strides):
        return graph
    floor, trunk, end = gs.Variable(FLOOR, np.float32, [1]), _ancestors(scores, {}), 0
    branches = [_ancestors(level, trunk) for level in joined.inputs]
    if sum(map(len, branches)) != len({key for each in branches for key in each}):
        return graph  # its levels share layers
    for number, (level, own) in enumerate(zip(list(joined.inputs), branches, strict=True)):
        start, end = end, end + level.shape[1]
        nodes = [node for node in graph.nodes if id(node) in own]
        if _products(nodes) < LEAST_PRODUCTS:
            continue
        cells = append(graph, "Slice", [scores, [start], [end], [1]])
        best = append(graph, "ReduceMax", [cells], keepdims=0)
        has_object = append(graph, "Greater", [best, floor], np.bool_)
        paths = {
            "then_branch": _branch(nodes, level, graph.opset),
            "else_branch": _zeros(level, graph.opset),
        }
        joined.inputs[number] = append(graph, "If", [has_object], **paths)
        graph.inputs[1:] = [floor]
    moved = {
        id(n) for node in graph.nodes if node.op == "If" for n in node.attrs["then_branch"].nodes
    }
    graph.nodes = [node for node in graph.nodes if id(node) not in moved]
    return graph
