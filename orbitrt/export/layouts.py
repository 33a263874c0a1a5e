"""Graphs whose head is not recognised keep their decode. This reads the table that they output."""

from typing import Literal, get_args

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from orbitrt.calibration.surgery import append, tail
from orbitrt.errors import OrbitrtError
from orbitrt.export.heads import last_convolutions
from orbitrt.export.reading import SourceModel

# raw: [1, 4 + classes, N], centre and size. yolov5: [1, N, 5 + classes], with objectness.
# final: [1, N, 6], corners, score and class, needing no NMS. best-class: the same, needing it.
Layout = Literal["raw", "yolov5", "final", "best-class"]

SELECTING_OPS = {"NonMaxSuppression", "TopK"}
_V5_ANCHORS = 3


def _fits(layout: Layout, shape: tuple[int, ...], classes: int | None) -> bool:
    if layout in ("final", "best-class"):
        return shape[2] == 6
    spare = shape[1] - 4 if layout == "raw" else shape[2] - 5
    return spare == classes if classes else spare > 0


def identify(
    source: SourceModel, shape: tuple[int, ...], classes: int | None, asked: Layout | None
) -> Layout:
    """The layout that the metadata and structure prove, or the one asked for. Never a guess."""
    graph, arguments = source.graph, source.metadata.get("args")
    if len(graph.outputs) != 1 or len(shape) != 3:
        shapes = ", ".join(str(output.shape) for output in graph.outputs)
        raise OrbitrtError(f"its outputs ({shapes}) are not those of a detector that orbitrt knows")
    if asked is not None:
        if not _fits(asked, shape, classes):
            raise OrbitrtError(f"its output {list(shape)} does not fit --layout {asked}")
        return asked

    selects = (
        source.metadata.get("end2end") is True
        or (isinstance(arguments, dict) and arguments.get("nms") is True)
        or any(node.op in SELECTING_OPS for node in tail(graph))
    )
    levels = last_convolutions(graph)
    has_anchors = all(level.shape[1] == _V5_ANCHORS * shape[2] for level in levels) and (
        shape[1] == _V5_ANCHORS * sum(level.shape[2] * level.shape[3] for level in levels)
    )
    evidence: dict[Layout, bool] = {
        "final": selects,
        "raw": not selects and classes is not None,
        "yolov5": not selects and has_anchors,
    }
    proven = [
        layout for layout, holds in evidence.items() if holds and _fits(layout, shape, classes)
    ]
    if len(proven) != 1:
        raise OrbitrtError(
            f"the layout of its output {list(shape)} is ambiguous: "
            f"give --layout ({', '.join(get_args(Layout))})"
        )
    return proven[0]


def split_table(
    graph: gs.Graph, layout: Layout, shape: tuple[int, ...], classes: int | None
) -> tuple[gs.Variable, gs.Variable]:
    """Add the nodes that turn the table into corners and a score for each class."""
    table = graph.outputs[0]
    if layout == "raw":
        table = append(graph, "Transpose", [table], perm=[0, 2, 1])

    def columns(start: int, end: int = max(shape)) -> gs.Variable:
        return append(graph, "Slice", [table, [start], [end], [2]])

    if layout in ("final", "best-class"):
        if classes is None:
            raise OrbitrtError("it does not say what its classes are: give --names")
        index = append(graph, "Cast", [columns(5, 6)], np.int32, to=onnx.TensorProto.INT32)
        is_class = append(graph, "Equal", [index, np.arange(classes, dtype=np.int32)], bool)
        return columns(0, 4), append(graph, "Where", [is_class, columns(4, 5), np.float32(0)])

    centre, half = columns(0, 2), append(graph, "Mul", [columns(2, 4), np.float32(0.5)])
    corners = [append(graph, op, [centre, half]) for op in ("Sub", "Add")]
    scores = columns(4) if layout == "raw" else append(graph, "Mul", [columns(5), columns(4, 5)])
    return append(graph, "Concat", corners, axis=2), scores
