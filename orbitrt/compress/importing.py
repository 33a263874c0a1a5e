"""A user's YOLOv8, of any scale, as one of this project's networks."""

from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs
import torch
from torch import nn

from orbitrt.calibration.surgery import is_layer, session_exposing
from orbitrt.export.master import Master
from orbitrt.models.checkpoint import adopt
from orbitrt.models.convolutions import folded
from orbitrt.models.networks import BINS, STRIDES, Architecture, DetectionNetwork
from orbitrt.runtime.network import INPUT, Network

# Among a YOLOv8's concatenations, those of the four backbone blocks and of the neck's first.
_BLOCK_JOINS = (0, 1, 2, 3, 6)
_AGREEMENT = 1e-3


def has_our_head(network: Network) -> bool:
    """Whether its outputs mean what ours do, cell by cell."""
    return (network.strides, network.bins, network.needs_nms) == (STRIDES, BINS, True)


def _by_need(graph: gs.Graph) -> Iterator[gs.Node]:
    """Each node when the outputs first need it: an order that no exporter's naming can change."""
    waiting, seen = [(tensor.inputs[0], False) for tensor in reversed(graph.outputs)], set()
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            yield node
        elif id(node) not in seen:
            seen.add(id(node))
            sources = [source for tensor in reversed(node.inputs) for source in tensor.inputs]
            waiting += [(node, True), *((source, False) for source in sources)]


def _layers_by_need(network: DetectionNetwork) -> list[str]:
    neck, boxes = network.neck, network.boxes
    blocks = [network.stages, neck.down[1], neck.down[0], boxes[0], neck.shrink[0], neck.up[0]]
    blocks += [boxes[1], neck.shrink[1], neck.up[1], boxes[2], network.scores]
    names = {layer: name for name, layer in network.named_modules()}
    return [names[m] for block in blocks for m in block.modules() if isinstance(m, nn.Conv2d)]


@torch.no_grad()
def as_own_network(master: Master) -> DetectionNetwork | None:
    """The same function, folded. None unless the two agree on a probe frame."""
    nodes = list(_by_need(master.graph))
    joins = [len(node.inputs) - 2 for node in nodes if node.op == "Concat"]
    layers = [node.inputs[1:] for node in nodes if is_layer(node)]
    if not has_our_head(master.network) or len(joins) <= max(_BLOCK_JOINS):
        return None
    architecture = Architecture("yolov8n", depths=tuple(joins[at] for at in _BLOCK_JOINS))
    network = folded(
        DetectionNetwork(architecture, master.network.classes, master.network.channels)
    )
    if len(names := _layers_by_need(network)) != len(layers):
        return None
    weights = {
        f"{name}.{kind}": torch.tensor(constant.values)
        for name, constants in zip(names, layers, strict=True)
        for kind, constant in zip(("weight", "bias"), constants, strict=False)
    }
    try:
        adopt(network, weights)
    except RuntimeError:
        return None
    probe = np.random.default_rng(0).random(master.graph.inputs[0].shape, np.float32)
    theirs = session_exposing(master.graph, []).run(None, {INPUT: probe})
    agrees = all(
        abs(ours.numpy() - output).max() <= _AGREEMENT * abs(output).max()
        for ours, output in zip(network(torch.from_numpy(probe)), theirs, strict=True)
    )
    return network if agrees else None
