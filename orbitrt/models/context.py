"""CS-YOLOv5's three modules."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrt.models.attention import ChannelAttention
from orbitrt.models.convolutions import Conv


class SubPixel(Conv):
    """Doubles a map's sides: each four channels of a convolution make one."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__(before, 4 * after)

    def forward(self, x: Tensor) -> Tensor:
        return functional.pixel_shuffle(super().forward(x), 2)


class _Crop(nn.Module):
    """Undoes the rounding up of an odd side. A module, so that QAT can round its output."""

    def forward(self, grown: Tensor, fine: Tensor) -> Tensor:
        return grown[..., : int(fine.shape[2]), : int(fine.shape[3])]


class Merge(nn.Module):
    """Adds a coarse map to one twice as fine: by AWM, or by plain upsampling."""

    def __init__(self, coarse: int, fine: int, *, awm: bool) -> None:
        super().__init__()
        self.project = (SubPixel if awm else Conv)(coarse, fine)
        self.attention = ChannelAttention(fine) if awm else None
        self.crop = _Crop()

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        grown = self.project(coarse)
        if not self.attention:
            grown = functional.interpolate(grown, scale_factor=2.0)
        grown = self.crop(grown, fine)
        return grown + (fine * self.attention(grown) if self.attention else fine)


class ContextFusion(nn.Module):
    """CCFM: a local 3x3 branch, merged with a pyramid of three ever coarser maps."""

    def __init__(self, width: int, *, awm: bool) -> None:
        super().__init__()
        half = width // 2
        self.local = Conv(width, width, 3)
        self.down = nn.ModuleList(
            [Conv(width, half, 5, 2), Conv(half, half, 3, 2), Conv(half, half, 1, 2)]
        )
        self.up = nn.ModuleList(Merge(half, fine, awm=awm) for fine in (half, half, width))

    def forward(self, x: Tensor) -> Tensor:
        finer = [self.local(x)]
        for down in self.down:
            finer.append(x := down(x))
        merged = finer.pop()
        for up in self.up:
            merged = up(finer.pop(), merged)
        return merged


class _Directions(nn.Module):
    """Along the rows, then along the columns of that and the input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.rows = nn.Sequential(Conv(width, half), Conv(half, half, (1, 3)))
        self.columns = nn.Sequential(Conv(width + half, half), Conv(half, half, (3, 1)))

    def forward(self, x: Tensor) -> Tensor:
        rows = self.rows(x)
        return x + torch.cat([rows, self.columns(torch.cat([x, rows], 1))], 1)


class SpatialEnhancement(nn.Module):
    """SIEM: each half of the channels is read in both directions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.halves = nn.ModuleList(_Directions(width // 2) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        widths = [half.rows[0].conv.in_channels for half in self.halves]
        parts = zip(self.halves, x.split(widths, 1), strict=True)
        return x + torch.cat([half(part) for half, part in parts], 1)
