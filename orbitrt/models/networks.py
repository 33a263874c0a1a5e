"""YOLOv8n, YOLO-GRBI and CS-YOLOv5. `docs/models.md` gives the choices the papers left open."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrt.errors import OrbitrtError
from orbitrt.models.attention import BiFormer
from orbitrt.models.blocks import C2f, GSConv, PoolPyramid, SlimStage, c3
from orbitrt.models.context import ContextFusion, SpatialEnhancement
from orbitrt.models.convolutions import Conv
from orbitrt.runtime.network import Network

STRIDES, BINS = (8, 16, 32), 16
_OBJECTS_AT_640, _BIN_SLOPE = 5, -0.4

Family = Literal["yolov8n", "yolov5s"]
_PARTS = {"yolov8n": ("slim_neck", "reb", "biformer", "iaff"), "yolov5s": ("ccfm", "awm", "siem")}


@dataclass(frozen=True)
class Architecture:
    """A baseline, and the papers' parts that are switched on."""

    family: Family
    parts: frozenset[str] = frozenset()
    depths: tuple[int, ...] = (1, 2, 2, 1, 1)
    """For YOLOv8's other scales: the steps in each backbone block, then in the neck's."""

    @property
    def uses_focal_loss(self) -> bool:
        return bool(self.parts) and self.family == "yolov8n"

    def __post_init__(self) -> None:
        if unknown := self.parts - set(_PARTS[self.family]):
            raise OrbitrtError(
                f"{self.family} has no part {', '.join(sorted(unknown))}: "
                f"it has {', '.join(_PARTS[self.family])}"
            )
        if "awm" in self.parts and "ccfm" not in self.parts:
            raise OrbitrtError("awm is a piece of ccfm: switch on both")


ARCHITECTURES = {
    "yolov8n": Architecture("yolov8n"),
    "grbi": Architecture("yolov8n", frozenset(_PARTS["yolov8n"])),
    "cs-yolov5": Architecture("yolov5s", frozenset(_PARTS["yolov5s"])),
}


class _Stage(nn.Module):
    def __init__(self, *layers: nn.Module, attention: nn.Module | None = None) -> None:
        super().__init__()
        self.layers, self.attention = nn.Sequential(*layers), attention or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(self.layers(x))


class _PathAggregation(nn.Module):
    """The neck: down from the coarsest level to the finest, and back up."""

    def __init__(
        self,
        widths: Sequence[int],
        block: Callable[[int, int], nn.Module],
        shrink: Callable[[int, int, int, int], nn.Module],
        *,
        narrows: bool,
    ) -> None:
        """YOLOv5 `narrows` a level to the next finer one's width before it passes it on."""
        super().__init__()
        self.narrow, self.down, self.shrink, self.up = (nn.ModuleList() for _ in range(4))
        for fine, coarse in itertools.pairwise(widths):
            passed = fine if narrows else coarse
            self.narrow.append(Conv(coarse, fine) if narrows else nn.Identity())
            self.down.append(block(passed + fine, fine))
            self.shrink.append(shrink(fine, fine, 3, 2))
            self.up.append(block(fine + passed, coarse))

    def fold(self) -> None:
        for shrink, up in zip(self.shrink, self.up, strict=True):
            if isinstance(shrink, GSConv):
                shrink.stop_shuffling(up.enter, up.bypass)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        maps = list(levels)
        for fine in reversed(range(len(self.down))):
            maps[fine + 1] = self.narrow[fine](maps[fine + 1])
            grown = functional.interpolate(maps[fine + 1], scale_factor=2.0)
            maps[fine] = self.down[fine](torch.cat([grown, maps[fine]], 1))
        for fine, (shrink, up) in enumerate(zip(self.shrink, self.up, strict=True)):
            maps[fine + 1] = up(torch.cat([shrink(maps[fine]), maps[fine + 1]], 1))
        return maps


class DetectionNetwork(nn.Module):
    """Takes RGB from 0 to 1 at any multiple of 32. Returns the runtime's two outputs."""

    def __init__(self, architecture: Architecture, classes: int, channels: int = 3) -> None:
        super().__init__()
        self.architecture, self.classes, self.channels = architecture, classes, channels
        self.is_plain = False
        """Whether its parallel branches and shuffles have been folded away."""
        self.is_sparse = False
        """Whether weights that are zero must stay so."""
        parts, is_v8 = architecture.parts, architecture.family == "yolov8n"
        widths = (64, 128, 256) if is_v8 else (128, 256, 512)

        def each_level(part: str, make: Callable[[int], nn.Module]) -> nn.ModuleList:
            return nn.ModuleList(
                make(width) if part in parts else nn.Identity() for width in widths
            )

        def head(width: int, hidden: int, outputs: int) -> nn.Sequential:
            layers = [Conv(width, hidden, 3), Conv(hidden, hidden, 3)] if is_v8 else []
            return nn.Sequential(*layers, nn.Conv2d(hidden if is_v8 else width, outputs, 1))

        self.stages = nn.ModuleList(self._v8_stages() if is_v8 else self._v5_stages())
        self.context = each_level("ccfm", partial(ContextFusion, awm="awm" in parts))
        usual = partial(C2f if is_v8 else c3, depth=architecture.depths[-1])
        block, shrink = (SlimStage, GSConv) if "slim_neck" in parts else (usual, Conv)
        self.neck = _PathAggregation(widths, block, shrink, narrows=not is_v8)
        self.enhance = each_level("siem", SpatialEnhancement)
        self.boxes = nn.ModuleList(head(width, 4 * BINS, 4 * BINS) for width in widths)
        self.scores = nn.ModuleList(
            head(width, max(64, min(classes, 100)), classes) for width in widths
        )
        self.expect_few_objects()
        for branch in self.boxes:
            # Start with boxes of a few cells, or large objects go to the finest level and stay.
            branch[-1].bias.data = _BIN_SLOPE * torch.arange(BINS).repeat(4)

    def expect_few_objects(self) -> None:
        """Start at the odds that a cell holds an object, or the empty cells swamp the loss."""
        for branch, stride in zip(self.scores, STRIDES, strict=True):
            odds = _OBJECTS_AT_640 / self.classes / (640 / stride) ** 2
            nn.init.constant_(branch[-1].bias, math.log(odds))

    def fold(self) -> None:
        self.is_plain = True

    def blank(self, size: tuple[int, int] = (64, 64)) -> Tensor:
        return torch.zeros(1, self.channels, *size)

    def describe(self, size: tuple[int, int]) -> Network:
        if any(side % max(STRIDES) for side in size):
            raise OrbitrtError(f"--imgsz must be in multiples of its stride, {max(STRIDES)}")
        return Network(*size, self.channels, self.classes, STRIDES, BINS)

    def _v8_stages(self) -> list[nn.Module]:
        parts, depths = self.architecture.parts, self.architecture.depths

        def halve(width: int, depth: int) -> list[nn.Module]:
            block = C2f(
                width, width, depth, residual=True, reb="reb" in parts, iaff="iaff" in parts
            )
            return [Conv(width // 2, width, 3, 2), block]

        return [
            _Stage(Conv(self.channels, 16, 3, 2), *halve(32, depths[0]), *halve(64, depths[1])),
            _Stage(
                *halve(128, depths[2]), attention=BiFormer(128) if "biformer" in parts else None
            ),
            _Stage(*halve(256, depths[3]), PoolPyramid(256)),
        ]

    def _v5_stages(self) -> list[nn.Module]:
        def halve(width: int, depth: int) -> list[nn.Module]:
            return [Conv(width // 2, width, 3, 2), c3(width, width, depth, residual=True)]

        return [
            # A 6x6 convolution of stride 2 is Focus's slices and 3x3 convolution in one.
            _Stage(Conv(self.channels, 32, 6, 2), *halve(64, 1), *halve(128, 3)),
            _Stage(*halve(256, 3)),
            _Stage(Conv(256, 512, 3, 2), PoolPyramid(512), c3(512, 512)),
        ]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        levels = [x := stage(x) for stage in self.stages]
        levels = self.neck([fuse(level) for fuse, level in zip(self.context, levels, strict=True)])
        levels = [enhance(level) for enhance, level in zip(self.enhance, levels, strict=True)]

        def by_cell(branches: nn.ModuleList) -> Tensor:
            maps = (branch(level) for branch, level in zip(branches, levels, strict=True))
            return torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in maps], 1)

        return by_cell(self.boxes), by_cell(self.scores)
