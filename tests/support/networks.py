"""A small network with YOLOv8's building blocks, and a few seconds' training for it."""

import copy
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from tests.support.scenes import scene

# Stored, so that all machines test one network. `python -m tests.support.networks` writes it.
WEIGHTS = Path(__file__).with_name("shapes.npz")


def conv(before, after, kernel=1, stride=1):
    layer = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after), nn.SiLU())


class SplitBlock(nn.Module):
    def __init__(self, before, after, depth=1, residual=True):
        super().__init__()
        half, self.residual = after // 2, residual
        self.enter, self.leave = conv(before, after), conv((2 + depth) * half, after)
        self.steps = nn.ModuleList(
            nn.Sequential(conv(half, half, 3), conv(half, half, 3)) for _ in range(depth)
        )
        self.half_width = half

    def forward(self, x):
        parts = list(self.enter(x).split([self.half_width] * 2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]) if self.residual else step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Pools(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.enter, self.leave = conv(width, width // 2), conv(2 * width, width)

    def forward(self, x):
        parts = [self.enter(x)]
        for _ in range(3):
            parts.append(functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.leave(torch.cat(parts, 1))


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.project = nn.Conv2d(width, 3 * width, 1)

    def forward(self, x):
        batch, width, rows, columns = x.shape
        tokens = self.project(x).view(batch, 2, 3 * width // 2, rows * columns)
        query, key, value = tokens.chunk(3, 2)
        weights = (query.transpose(2, 3) @ key).softmax(-1)
        return x + (value @ weights.transpose(2, 3)).view(batch, width, rows, columns)


class Net(nn.Module):
    """`width=16, depth=2` has YOLOv8n's layers."""

    def __init__(self, classes=2, width=4, depth=1, channels=3, bins=16, p2=False, attention=False):
        super().__init__()
        w, self.classes, self.bins, self.channels = width, classes, bins, channels
        self.stem = nn.Sequential(
            conv(channels, w, 3, 2), conv(w, 2 * w, 3, 2), SplitBlock(2 * w, 2 * w)
        )
        self.down = nn.ModuleList(
            nn.Sequential(conv(n * w, 2 * n * w, 3, 2), SplitBlock(2 * n * w, 2 * n * w, repeats))
            for n, repeats in ((2, depth), (4, depth), (8, 1))
        )
        self.top = nn.Sequential(Pools(16 * w), *([Attention(16 * w)] if attention else []))
        self.neck = nn.ModuleList(
            SplitBlock(a * w, b * w, residual=False)
            for a, b in ((24, 8), (12, 4), (12, 8), (24, 16))
        )
        self.shrink = nn.ModuleList(conv(n * w, n * w, 3, 2) for n in (4, 8))
        levels = (2, 4, 8, 16)[0 if p2 else 1 :]
        self.strides = [2 * n for n in levels]

        def branch(before, after):
            last = nn.Conv2d(4 * w, after, 1)
            return nn.Sequential(conv(before, 4 * w, 3), conv(4 * w, 4 * w, 3), last)

        self.box = nn.ModuleList(branch(n * w, 4 * bins) for n in levels)
        self.score = nn.ModuleList(branch(n * w, classes) for n in levels)

    def features(self, x):
        def up(maps):
            return functional.interpolate(maps, scale_factor=2.0)

        p2 = self.stem(x)
        p3 = self.down[0](p2)
        p4 = self.down[1](p3)
        p5 = self.top(self.down[2](p4))
        middle = self.neck[0](torch.cat([up(p5), p4], 1))
        p3 = self.neck[1](torch.cat([up(middle), p3], 1))
        p4 = self.neck[2](torch.cat([self.shrink[0](p3), middle], 1))
        p5 = self.neck[3](torch.cat([self.shrink[1](p4), p5], 1))
        return [p2, p3, p4, p5][-len(self.strides) :]

    def heads(self, features):
        return [
            torch.cat([head(f).flatten(2) for head, f in zip(heads, features, strict=True)], 2)
            for heads in (self.box, self.score)
        ]

    def forward(self, x):
        """Boxes [batch, 4 * bins, cells], logits [batch, classes, cells], anchors [3, cells]."""
        features = self.features(x)
        boxes, scores = self.heads(features)
        anchors = []
        for maps, stride in zip(features, self.strides, strict=True):
            ranges = (torch.arange(n, device=x.device) + 0.5 for n in maps.shape[2:])
            y, x_ = torch.meshgrid(*ranges, indexing="ij")
            anchors.append(torch.stack([x_, y, torch.ones_like(y)]).flatten(1) * stride)
        return boxes, scores, torch.cat(anchors, 1).to(x.dtype)

    def corners(self, boxes, anchors):
        if self.bins > 1:
            chances = boxes.view(boxes.shape[0], 4, self.bins, -1).transpose(1, 2).softmax(1)
            steps = torch.arange(self.bins, device=boxes.device).to(boxes.dtype).view(1, -1, 1, 1)
            boxes = functional.conv2d(chances, steps)[:, 0]
        reach = boxes * anchors[2]
        return torch.cat([anchors[:2] - reach[:, :2], anchors[:2] + reach[:, 2:]], 1)


def as_input(images):
    return torch.from_numpy(np.stack(images)[..., ::-1].transpose(0, 3, 1, 2) / np.float32(255))


def folded(net):
    net = copy.deepcopy(net).eval().requires_grad_(False)
    for block in net.modules():
        if nn.BatchNorm2d in map(type, block.children()):
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()
    return net


def untrained(net, inputs=None):
    """Random weights, with statistics that let these inputs, or noise, reach the output."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        net.train()(torch.rand(8, net.channels, 96, 96) if inputs is None else inputs)
    return net.eval()


def trained():
    net = Net()
    net.load_state_dict({name: torch.from_numpy(v) for name, v in np.load(WEIGHTS).items()})
    return net.eval()


def train(steps=220):
    torch.manual_seed(0)
    rng, net = np.random.default_rng(0), Net().to(memory_format=torch.channels_last)
    for branch in net.score:
        nn.init.constant_(branch[-1].bias, -5)
    optimiser = torch.optim.AdamW(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=steps)
    for _ in range(steps):
        images, objects = zip(*(scene(rng) for _ in range(12)), strict=True)
        boxes, logits, anchors = net(as_input(images))
        wanted, target = torch.zeros_like(logits), torch.zeros(len(images), 4, anchors.shape[1])
        for image, rows in enumerate(objects):
            for *box, index in rows:
                box = torch.tensor(box, dtype=torch.float32)[:, None]
                near = ((anchors[:2] - (box[:2] + box[2:]) / 2).abs() <= 6).all(0) & (
                    anchors[2] == 8
                )
                wanted[image, index, near], target[image, :, near] = 1, box
        positive = wanted.amax(1, keepdim=True)
        loss = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
        loss = loss + ((net.corners(boxes, anchors) - target).abs() * positive).sum() / 12
        optimiser.zero_grad()
        (loss / positive.sum()).backward()
        optimiser.step()
        schedule.step()
    np.savez_compressed(WEIGHTS, **{name: v.numpy() for name, v in net.state_dict().items()})


if __name__ == "__main__":
    train()
