"""Attention blocks. A network keeps each under the name `attention`, which keeps it out of INT8."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrt.models.convolutions import Conv


class RoutingAttention(nn.Module):
    """Bi-level routing: a region's tokens attend to the `routes` regions that suit it best."""

    def __init__(self, width: int, side: int = 4, routes: int = 4, head_width: int = 32) -> None:
        super().__init__()
        self.side, self.routes, self.heads = side, routes, width // head_width
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.local_context = nn.Conv2d(width, width, 5, padding=2, groups=width)

    def forward(self, x: Tensor) -> Tensor:
        """Channels last, in and out."""
        batch, height, length, _ = map(int, x.shape)
        side, width = self.side, self.out.in_features
        rows, columns = -(-height // side), -(-length // side)
        regions = rows * columns
        qkv = self.qkv(x)
        local = self.local_context(qkv[..., 2 * width :].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)

        qkv = functional.pad(qkv, (0, 0, 0, -length % side, 0, -height % side))
        qkv = qkv.reshape(batch * rows, side, columns, -1).transpose(1, 2)
        query, key, value = qkv.reshape(batch * regions, side * side, -1).split(width, 2)

        region_query, region_key = (
            t.detach().mean(1).view(batch, regions, -1) for t in (query, key)
        )
        routes = (region_query @ region_key.transpose(1, 2)).topk(min(self.routes, regions))[1]
        routes = routes + regions * torch.arange(batch, device=x.device).view(-1, 1, 1)

        def by_head(tokens: Tensor) -> Tensor:
            return tokens.reshape(batch * regions, -1, self.heads, width // self.heads).transpose(
                1, 2
            )

        query, key, value = by_head(query), by_head(key[routes]), by_head(value[routes])
        weights = (query * width**-0.5 @ key.transpose(2, 3)).softmax(-1)
        mixed = (weights @ value).transpose(1, 2).reshape(batch * rows, columns, side, -1)
        mixed = mixed.transpose(1, 2).reshape(batch, rows * side, columns * side, width)
        return self.out(mixed[:, :height, :length] + local)


class BiFormer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.routing = nn.Sequential(nn.LayerNorm(width), RoutingAttention(width))
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        tokens = (x + self.position(x)).permute(0, 2, 3, 1)
        tokens = tokens + self.routing(tokens)
        return (tokens + self.mlp(tokens)).permute(0, 3, 1, 2)


class IterativeFusion(nn.Module):
    """iAFF: blends two maps by local and global attention, then again by that blend's."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def context() -> nn.Module:
            return nn.Sequential(
                Conv(width, width // 2, activation=nn.ReLU),
                Conv(width // 2, width, activation=nn.Identity),
            )

        self.local = nn.ModuleList([context(), context()])
        self.pooled = nn.ModuleList([context(), context()])

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        blend, difference = first + second, first - second
        for local, pooled in zip(self.local, self.pooled, strict=True):
            share = (local(blend) + pooled(blend.mean((2, 3), keepdim=True))).sigmoid()
            blend = second + share * difference
        return blend


class ChannelAttention(nn.Module):
    """A weight from 0 to 1 for each channel, from its largest and its mean value."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(width, width // 16), nn.ReLU(), nn.Linear(width // 16, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        summaries = torch.stack([x.amax((2, 3)), x.mean((2, 3))])
        return self.mlp(summaries).sum(0).sigmoid()[..., None, None]
