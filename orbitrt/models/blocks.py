"""The blocks of the backbones and necks. Each takes one map and returns one."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrt.models.attention import IterativeFusion
from orbitrt.models.convolutions import Conv, RepConv


class Residual(nn.Module):
    """Adds its input, or a projection of it, to its body's output; or blends the two by iAFF."""

    def __init__(
        self, body: nn.Module, shortcut: nn.Module | None = None, fusion: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.body, self.shortcut, self.attention = body, shortcut or nn.Identity(), fusion

    def forward(self, x: Tensor) -> Tensor:
        skip, branch = self.shortcut(x), self.body(x)
        return self.attention(skip, branch) if self.attention else skip + branch


class C2f(nn.Module):
    """YOLOv8's block: two halves, then every step's output, all joined at once as in ELAN."""

    def __init__(
        self,
        before: int,
        after: int,
        depth: int = 1,
        *,
        residual: bool = False,
        reb: bool = False,
        iaff: bool = False,
    ) -> None:
        super().__init__()
        half = after // 2

        def step() -> nn.Module:
            body = nn.Sequential(*(RepConv(half) if reb else Conv(half, half, 3) for _ in range(2)))
            return (
                Residual(body, fusion=IterativeFusion(half) if iaff else None) if residual else body
            )

        # Two convolutions instead of one and a split: the same function, with no slice to copy.
        self.bypass, self.enter = Conv(before, half), Conv(before, half)
        self.steps = nn.ModuleList(step() for _ in range(depth))
        self.leave = Conv((2 + depth) * half, after)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.bypass(x), self.enter(x)]
        for step in self.steps:
            parts.append(step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class CrossStage(nn.Module):
    """CSP: half of the channels go through `body`, and half go round it."""

    def __init__(self, before: int, after: int, body: nn.Module) -> None:
        super().__init__()
        self.enter, self.bypass = Conv(before, after // 2), Conv(before, after // 2)
        self.body, self.leave = body, Conv(after, after)

    def forward(self, x: Tensor) -> Tensor:
        return self.leave(torch.cat([self.body(self.enter(x)), self.bypass(x)], 1))


def c3(before: int, after: int, depth: int = 1, *, residual: bool = False) -> nn.Module:
    """YOLOv5's block."""
    half = after // 2
    steps = (nn.Sequential(Conv(half, half), Conv(half, half, 3)) for _ in range(depth))
    return CrossStage(before, after, nn.Sequential(*(map(Residual, steps) if residual else steps)))


class PoolPyramid(nn.Module):
    """SPPF: three 5x5 pools in a row, which equal SPP's 5, 9 and 13."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = Conv(width, width // 2), Conv(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


class GSConv(nn.Module):
    """A dense convolution to half the width and a depthwise one of that, shuffled together."""

    def __init__(
        self,
        before: int,
        after: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        activation: type[nn.Module] = nn.SiLU,
    ) -> None:
        super().__init__()
        half = after // 2
        self.dense = Conv(before, half, kernel, stride, activation=activation)
        self.depthwise = Conv(half, half, 5, groups=half, activation=activation)
        self.shuffles = True

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        halves = [dense, self.depthwise(dense)]
        return torch.stack(halves, 2).flatten(1, 2) if self.shuffles else torch.cat(halves, 1)

    def stop_shuffling(self, *readers: Conv) -> Tensor:
        """Reorder the readers' weights instead. Returns where each channel used to go."""
        order = torch.arange(2 * self.dense.conv.out_channels)
        if self.shuffles:
            order, self.shuffles = order.view(-1, 2).T.flatten(), False
        for reader in readers:
            reader.reorder_inputs(order)
        return order


class SlimStage(CrossStage):
    """VoV-GSCSP."""

    def __init__(self, before: int, after: int) -> None:
        half = after // 2
        body = nn.Sequential(
            GSConv(half, half // 2), GSConv(half // 2, half, 3, activation=nn.Identity)
        )
        super().__init__(before, after, Residual(body, Conv(half, half, 3, activation=nn.Identity)))

    def fold(self) -> None:
        first, second = self.body.body
        first.stop_shuffling(second.dense)
        self.body.shortcut.reorder_outputs(second.stop_shuffling(self.leave))
