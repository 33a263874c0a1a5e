"""CS-YOLOv5's three modules."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrt.models.attention import ChannelAttention
from orbitrt.models.convolutions import Conv


class Merge(nn.Module):
    """Adds a coarse map to one twice as fine: by AWM, or by plain upsampling."""

    def __init__(self, coarse: int, fine: int, *, awm: bool) -> None:
        super().__init__()
        self.project = Conv(coarse, 4 * fine if awm else fine)
        self.attention = ChannelAttention(fine) if awm else None

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        coarse = self.project(coarse)
        if self.attention:
            grown = functional.pixel_shuffle(coarse, 2)
        else:
            grown = functional.interpolate(coarse, scale_factor=2.0)
        grown = grown[..., : int(fine.shape[2]), : int(fine.shape[3])]  # an odd side was rounded up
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
        self.half_width = width // 2
        self.halves = nn.ModuleList(_Directions(self.half_width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        parts = zip(self.halves, x.split(self.half_width, 1), strict=True)
        return x + torch.cat([half(part) for half, part in parts], 1)
