"""The master: the one FP32 graph, in the runtime's form, from which every other is derived."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx_graphsurgeon as gs

from orbitrt.calibration.surgery import session_exposing, tail, with_shapes
from orbitrt.errors import OrbitrtError, needs_extra
from orbitrt.export import heads, layouts
from orbitrt.export.reading import SourceModel, load_onnx, normalise
from orbitrt.export.resizing import resize, set_batch_to_one
from orbitrt.export.rewrites import split_convolutions
from orbitrt.models import SUFFIX
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.network import BOXES, INPUT, SCORES, Network

if TYPE_CHECKING:  # torch takes seconds to load, and an ONNX file needs none of it
    from orbitrt.models.checkpoint import Checkpoint

Size = tuple[int, int]


@dataclass(frozen=True)
class Master:
    graph: gs.Graph
    network: Network
    names: tuple[str, ...] | None
    given_ranges: dict[str, float]
    camera: Camera | None = None
    """The one that a checkpoint was trained for."""
    learnt_its_ranges: bool = False
    """After QAT, `given_ranges` are the ones to use, and not just one more to try."""

    @property
    def selects_boxes(self) -> bool:
        """Whether a TopK or NMS is left at the end of the graph."""
        return any(node.op in layouts.SELECTING_OPS for node in tail(self.graph))


def _run(graph: gs.Graph, frame: np.ndarray, tensors: list[gs.Tensor]) -> dict[str, np.ndarray]:
    names = [tensor.name for tensor in tensors]
    batch = np.repeat(frame, graph.inputs[0].shape[0], axis=0)
    values = session_exposing(graph, names, optimise=False).run(names, {INPUT: batch})
    return dict(zip(names, values, strict=True))


def _check_table(boxes: np.ndarray, scores: np.ndarray, layout: layouts.Layout) -> None:
    if not 0 <= scores.min() <= scores.max() <= 1:
        raise OrbitrtError(
            f"read as {layout}, its scores run from {scores.min():.3g} to {scores.max():.3g}, "
            "not 0 to 1: check its class names, or give --layout"
        )
    if 0 < np.abs(boxes).max() < 2:
        raise OrbitrtError("its boxes are fractions of the input: export it with boxes in pixels")


def _cut(
    source: SourceModel, frame: np.ndarray, classes: int | None, layout: layouts.Layout | None
) -> tuple[Network, list[np.ndarray]]:
    """Give the graph the runtime's two outputs, and return their values on `frame`."""
    graph = source.graph
    probed = _run(graph, frame, [t for node in tail(graph) for t in node.outputs if t.name])
    if layout is None and (head := heads.find_head(graph, probed)):
        network, *branches = head
        if source.has_plugin_nms or source.metadata.get("end2end") is True:
            network = replace(network, needs_nms=source.has_plugin_nms)
        graph.outputs = [heads.join_levels(graph, levels) for levels in branches]
        return network, [heads.by_cell(levels, probed) for levels in branches]

    shape = probed[graph.outputs[0].name].shape
    layout = layouts.identify(source, shape, classes, layout)
    graph.outputs = list(layouts.split_table(graph, layout, shape, classes))
    boxes, scores = (value[0] for value in _run(graph, frame, list(graph.outputs)).values())
    _check_table(boxes, scores, layout)
    _, channels, height, width = frame.shape
    network = Network(height, width, channels, scores.shape[1], needs_nms=layout != "final")
    return network, [boxes, scores]


def _probe(shape: Sequence[int]) -> np.ndarray:
    return np.random.default_rng(0).random((1, *shape), np.float32)


def _rewrite(graph: gs.Graph, probe: np.ndarray, expected: list[np.ndarray]) -> gs.Graph:
    """Apply the exact rewrites, and check that the answers on `probe` are still those expected."""
    for name, tensor in graph.cleanup().tensors().items():
        tensor.name = f"{name}/inner" if name in (BOXES, SCORES) else name
    graph.outputs[0].name, graph.outputs[1].name = BOXES, SCORES
    split_convolutions(graph)
    set_batch_to_one(graph)
    graph = with_shapes(graph)
    if not all(isinstance(length, int) for t in graph.outputs for length in t.shape or [None]):
        raise OrbitrtError("its number of boxes varies from frame to frame: export it without NMS")
    for before, after in zip(expected, _run(graph, probe, graph.outputs).values(), strict=True):
        if after.shape != (1, *before.shape) or not np.allclose(after, before, 1e-3, 1e-2):
            raise OrbitrtError("it answers differently once rewritten: export it with batch 1")
    return graph


def _from_onnx(
    path: Path, size: Size | None, names: tuple[str, ...] | None, layout: layouts.Layout | None
) -> Master:
    source = normalise(load_onnx(path), size)
    names, probe = names or source.names, _probe(source.graph.inputs[0].shape[1:])
    network, expected = _cut(source, probe, len(names) if names else None, layout)
    graph = _rewrite(source.graph, probe, expected)
    if size and size != (network.height, network.width):
        graph = resize(graph, size, network.strides)
        network = replace(network, height=size[0], width=size[1])
    return Master(graph, network, names, source.given_ranges)


def from_checkpoint(
    checkpoint: "Checkpoint", size: Size | None = None, names: tuple[str, ...] | None = None
) -> Master:
    from orbitrt.calibration.qat import ranges_by_tensor
    from orbitrt.export.tracing import trace

    network = checkpoint.network.describe(size or checkpoint.size)
    probe = _probe((network.channels, network.height, network.width))
    model, expected = trace(checkpoint.network, probe)
    graph = _rewrite(normalise(model, None).graph, probe, expected)
    ranges = ranges_by_tensor(checkpoint, graph) if checkpoint.ranges else {}
    names = names or checkpoint.names
    return Master(graph, network, names, ranges, checkpoint.camera, bool(ranges))


def load_master(
    path: Path,
    size: Size | None = None,
    names: tuple[str, ...] | None = None,
    layout: layouts.Layout | None = None,
) -> Master:
    checkpoint = None
    if path.suffix.lower() == SUFFIX:
        with needs_extra("export"):
            from orbitrt.models.checkpoint import Checkpoint

        checkpoint = Checkpoint.load(path)
    try:
        if checkpoint:
            master = from_checkpoint(checkpoint, size, names)
        else:
            master = _from_onnx(path, size, names, layout)
        if master.names and len(master.names) != master.network.classes:
            raise OrbitrtError(
                f"it has {master.network.classes} classes but {len(master.names)} names"
            )
    except OrbitrtError as error:
        raise OrbitrtError(f"{path}: {error}") from error
    return master
