"""The published networks that no installable package builds, as graphs with shapes and no weights.

They follow their papers. A test checks each against its published parameters and FLOPs.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx_graphsurgeon as gs

from orbitrt.calibration.surgery import append

Map: TypeAlias = gs.Variable


class Sketch:
    def __init__(self, side: int) -> None:
        self.frame = gs.Variable("images", np.float32, [1, 3, side, side])
        self.graph = gs.Graph([], [self.frame])

    def node(
        self, op: str, inputs: list[Any], channels: int, scale: float = 1, **attrs: Any
    ) -> Map:
        output, side = append(self.graph, op, inputs, **attrs), round(inputs[0].shape[2] * scale)
        output.name, output.shape = f"map{len(self.graph.nodes)}", [1, channels, side, side]
        return output

    def conv(self, x: Map, width: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> Map:
        weights = gs.Variable("weights", np.float32, [width, x.shape[1] // groups, kernel, kernel])
        return self.node("Conv", [x, weights], width, 1 / stride, group=groups)

    def same(self, op: str, x: Map, *others: Map, scale: float = 1) -> Map:
        return self.node(op, [x, *others], x.shape[1], scale)

    def join(self, *maps: Map) -> Map:
        return self.node("Concat", list(maps), sum(each.shape[1] for each in maps))

    def pools(self, x: Map) -> Map:
        return self.join(x, *(self.same("MaxPool", x) for _ in range(3)))

    def table(self, x: Map) -> None:
        self.same("Sigmoid", self.same("Transpose", x))


def yolox(depth: float, width: float, *, depthwise: bool = False) -> gs.Graph:
    s, base, repeats = Sketch(640), int(64 * width), max(round(3 * depth), 1)

    def wide(x: Map, out: int, stride: int = 1) -> Map:
        if depthwise:
            return s.conv(s.conv(x, x.shape[1], 3, stride, x.shape[1]), out)
        return s.conv(x, out, 3, stride)

    def csp(x: Map, out: int, count: int = repeats) -> Map:
        body = s.conv(x, out // 2)
        for _ in range(count):
            body = wide(s.conv(body, out // 2), out // 2)
        return s.conv(s.join(body, s.conv(x, out // 2)), out)

    stem = s.conv(s.join(*(s.same("Slice", s.frame, scale=0.5) for _ in range(4))), base, 3)
    p3 = csp(wide(csp(wide(stem, 2 * base, 2), 2 * base), 4 * base, 2), 4 * base, 3 * repeats)
    p4 = csp(wide(p3, 8 * base, 2), 8 * base, 3 * repeats)
    p5 = csp(s.conv(s.pools(s.conv(wide(p4, 16 * base, 2), 8 * base)), 16 * base), 16 * base)
    top = s.conv(p5, 8 * base)
    middle = s.conv(csp(s.join(s.same("Resize", top, scale=2), p4), 8 * base), 4 * base)
    p3 = csp(s.join(s.same("Resize", middle, scale=2), p3), 4 * base)
    p4 = csp(s.join(wide(p3, 4 * base, 2), middle), 8 * base)
    p5 = csp(s.join(wide(p4, 8 * base, 2), top), 16 * base)
    for level in (p3, p4, p5):
        entry = s.conv(level, 4 * base)
        classes, boxes = (wide(wide(entry, 4 * base), 4 * base) for _ in range(2))
        s.table(s.join(s.conv(boxes, 4), s.conv(boxes, 1), s.conv(classes, 80)))
    return s.graph


def _elan(s: Sketch, x: Map, entry: int, inner: int, count: int, every: int, out: int) -> Map:
    chain = [s.conv(x, entry)]
    for _ in range(count):
        chain.append(s.conv(chain[-1], inner, 3))
    return s.conv(s.join(s.conv(x, entry), *chain[::every]), out)


def yolov7_tiny() -> gs.Graph:
    s = Sketch(640)

    def elan(x: Map, out: int) -> Map:
        return _elan(s, x, out // 2, out // 2, 2, 1, out)

    levels = [elan(s.conv(s.conv(s.frame, 32, 3, 2), 64, 3, 2), 64)]
    for out in (128, 256, 512):
        levels.append(elan(s.same("MaxPool", levels[-1], scale=0.5), out))
    _, p3, p4, p5 = levels
    top = s.conv(s.join(s.conv(s.pools(s.conv(p5, 256)), 256), s.conv(p5, 256)), 256)
    middle = elan(s.join(s.same("Resize", s.conv(top, 128), scale=2), s.conv(p4, 128)), 128)
    p3 = elan(s.join(s.same("Resize", s.conv(middle, 64), scale=2), s.conv(p3, 64)), 64)
    p4 = elan(s.join(s.conv(p3, 128, 3, 2), middle), 128)
    for level in (p3, p4, elan(s.join(s.conv(p4, 256, 3, 2), top), 256)):
        s.table(s.conv(s.conv(level, 2 * level.shape[1], 3), 255))
    return s.graph


def yolov7() -> gs.Graph:
    s = Sketch(640)

    def down(x: Map, half: int) -> Map:
        pooled = s.conv(s.same("MaxPool", x, scale=0.5), half)
        return s.join(pooled, s.conv(s.conv(x, half), half, 3, 2))

    def neck(x: Map, out: int) -> Map:
        return _elan(s, x, out, out // 2, 4, 1, out)

    x = s.conv(s.conv(s.conv(s.conv(s.frame, 32, 3), 64, 3, 2), 64, 3), 128, 3, 2)
    p3 = _elan(s, down(_elan(s, x, 64, 64, 4, 2, 256), 128), 128, 128, 4, 2, 512)
    p4 = _elan(s, down(p3, 256), 256, 256, 4, 2, 1024)
    p5 = _elan(s, down(p4, 512), 256, 256, 4, 2, 1024)
    pooled = s.pools(s.conv(s.conv(s.conv(p5, 512), 512, 3), 512))
    top = s.conv(s.join(s.conv(s.conv(pooled, 512), 512, 3), s.conv(p5, 512)), 512)
    middle = neck(s.join(s.same("Resize", s.conv(top, 256), scale=2), s.conv(p4, 256)), 256)
    p3 = neck(s.join(s.same("Resize", s.conv(middle, 128), scale=2), s.conv(p3, 128)), 128)
    p4 = neck(s.join(down(p3, 128), middle), 256)
    for level in (p3, p4, neck(s.join(down(p4, 256), top), 512)):
        s.table(s.conv(s.conv(level, 2 * level.shape[1], 3), 255))
    return s.graph


def resnet18() -> gs.Graph:
    s = Sketch(640)
    x = s.same("MaxPool", s.conv(s.frame, 64, 7, 2), scale=0.5)
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = math.ceil(width / x.shape[1])
        skip = s.conv(x, width, 1, stride) if stride > 1 else x
        x = s.same("Add", s.conv(s.conv(x, width, 3, stride), width, 3), skip)
    s.conv(s.same("GlobalAveragePool", x, scale=1 / x.shape[2]), 1000)
    return s.graph


SKETCHES: dict[str, Callable[[], gs.Graph]] = {
    "yolox-nano": partial(yolox, 0.33, 0.25, depthwise=True),
    "yolox-tiny": partial(yolox, 0.33, 0.375),
    "yolox-s": partial(yolox, 0.33, 0.5),
    "yolox-m": partial(yolox, 0.67, 0.75),
    "yolox-l": partial(yolox, 1, 1),
    "yolov7-tiny": yolov7_tiny,
    "yolov7": yolov7,
    "resnet18": resnet18,
}
