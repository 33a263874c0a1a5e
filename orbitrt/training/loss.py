"""The detection loss: task-aligned assignment, CIoU, distribution focal loss, and BCE or focal."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from orbitrt.runtime.network import Network

_CELLS_PER_OBJECT, _SCORE_POWER, _IOU_POWER = 10, 0.5, 6
_GAINS = {"box": 7.5, "class": 0.5, "distribution": 1.5}
# The focal factor shrinks the class loss, and the gain restores its weight beside the boxes'.
_FOCAL_POWER, _FOCAL_GAIN = 1.5, 4.0
_TINY = 1e-7
_WORTH_IMITATING = 0.1  # where a teacher scores less, its box means nothing


@dataclass(frozen=True)
class Batch:
    """Images as RGB from 0 to 1. Objects are padded to one count with boxes of no area."""

    images: Tensor
    boxes: Tensor
    classes: Tensor

    @property
    def inputs(self) -> Tensor:
        return self.images

    def on(self, device: torch.device) -> "Batch":
        images = self.images.to(device, memory_format=torch.channels_last)
        return Batch(images, self.boxes.to(device), self.classes.to(device))


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less penalties for the distance between the centres and for the aspect ratios."""
    size_a, size_b = a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2]
    inner = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    outer = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    shared = inner.clamp(min=0).prod(-1)
    iou = shared / (size_a.prod(-1) + size_b.prod(-1) - shared + _TINY)
    offset = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    distance = offset.square().sum(-1) / (outer.square().sum(-1) + _TINY)
    angle_a, angle_b = (torch.atan(s[..., 0] / (s[..., 1] + _TINY)) for s in (size_a, size_b))
    aspect = (2 / math.pi * (angle_a - angle_b)).square()
    return iou - distance - aspect * (aspect / (1 - iou + aspect + _TINY)).detach()


@torch.no_grad()
def assign(
    anchors: Tensor, corners: Tensor, logits: Tensor, batch: Batch
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Pick each object's cells. Returns their image, cell and object, and the score to learn."""
    starts, ends = batch.boxes[:, :, None].split(2, -1)
    # An object smaller than a cell may hold no cell's centre, so it reaches at least to its own.
    reach = torch.maximum(ends - starts, anchors[0, 2]) / 2
    inside = (((anchors[:, :2] - (starts + ends) / 2).abs() <= reach) & (ends > starts)).all(-1)

    image, target, cell = inside.nonzero(as_tuple=True)
    overlap = complete_iou(corners[image, cell], batch.boxes[image, target]).clamp(min=1e-3)
    chance = logits[image, cell, batch.classes[image, target]].sigmoid()
    overlaps, alignment = (torch.zeros_like(inside, dtype=corners.dtype) for _ in range(2))
    overlaps[image, target, cell] = overlap
    alignment[image, target, cell] = chance.clamp(min=_TINY) ** _SCORE_POWER * overlap**_IOU_POWER

    best = alignment.topk(min(_CELLS_PER_OBJECT, len(anchors)))[1]
    chosen = torch.zeros_like(inside).scatter_(2, best, True) & inside
    # A cell that two objects want goes to the one that it overlaps more.
    chosen &= torch.zeros_like(inside).scatter_(
        1, (overlaps * chosen).argmax(1, keepdim=True), True
    )
    # An object's best cell learns its best IoU as the score, and the others less, in proportion.
    image, target, cell = chosen.nonzero(as_tuple=True)
    scale = (overlaps * chosen).amax(2)[image, target] / (alignment * chosen).amax(2)[image, target]
    return image, cell, target, alignment[image, target, cell] * scale


def _weigh(box: Tensor, misfit: Tensor, distribution: Tensor, quality: Tensor) -> dict[str, Tensor]:
    sums = {"box": box @ quality, "class": misfit.sum(), "distribution": distribution @ quality}
    return {name: _GAINS[name] * total / quality.sum().clamp(min=1) for name, total in sums.items()}


class DetectionLoss:
    def __init__(self, network: Network, *, focal: bool) -> None:
        self._network, self._bins, self._focal = network, network.bins, focal
        self._anchors: dict[tuple[int, int, torch.device], Tensor] = {}

    def _anchors_for(self, images: Tensor) -> Tensor:
        height, width, device = key = (*images.shape[2:], images.device)
        if key not in self._anchors:
            anchors = replace(self._network, height=height, width=width).anchors
            self._anchors[key] = torch.from_numpy(anchors).to(device)
        return self._anchors[key]

    def _corners(self, side_logits: Tensor, anchors: Tensor) -> Tensor:
        steps = torch.arange(self._bins, device=anchors.device, dtype=anchors.dtype)
        reach = side_logits.softmax(-1) @ steps * anchors[:, 2:]
        return torch.cat([anchors[:, :2] - reach[..., :2], anchors[:, :2] + reach[..., 2:]], -1)

    def __call__(self, outputs: tuple[Tensor, Tensor], batch: Batch) -> dict[str, Tensor]:
        sides, logits = outputs[0].float().unflatten(2, (4, self._bins)), outputs[1].float()
        anchors = self._anchors_for(batch.images)
        image, cell, target, quality = assign(
            anchors, self._corners(sides.detach(), anchors), logits, batch
        )

        wanted = torch.zeros_like(logits)
        wanted[image, cell, batch.classes[image, target]] = quality
        misfit = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        if self._focal:  # the paper's (1 - p) ** gamma, for targets that lie between 0 and 1
            misfit = _FOCAL_GAIN * misfit * (logits.sigmoid() - wanted).abs() ** _FOCAL_POWER

        sides, anchors, truth = sides[image, cell], anchors[cell], batch.boxes[image, target]
        box = 1 - complete_iou(self._corners(sides, anchors), truth)
        # Each distance is learnt as the two whole distances on either side of it.
        distance = torch.cat([anchors[:, :2] - truth[:, :2], truth[:, 2:] - anchors[:, :2]], 1)
        distance = (distance / anchors[:, 2:]).clamp(0, self._bins - 1)
        steps = torch.arange(self._bins, device=distance.device)
        shares = (1 - (distance[..., None] - steps).abs()).clamp(min=0)
        distribution = -(shares * sides.log_softmax(-1)).sum(-1).mean(-1)

        return _weigh(box, misfit, distribution, quality)

    def imitation(
        self, outputs: tuple[Tensor, Tensor], taught: tuple[Tensor, Tensor], images: Tensor
    ) -> dict[str, Tensor]:
        """Distillation, cell by cell: the same three losses, with a teacher's outputs as truth."""
        wanted = taught[1].sigmoid()
        misfit = functional.binary_cross_entropy_with_logits(
            outputs[1].float(), wanted, reduction="none"
        )
        image, cell = (wanted.amax(2) > _WORTH_IMITATING).nonzero(as_tuple=True)
        anchors = self._anchors_for(images)[cell]
        ours, theirs = (
            each[0][image, cell].float().unflatten(1, (4, self._bins)) for each in (outputs, taught)
        )
        box = 1 - complete_iou(self._corners(ours, anchors), self._corners(theirs, anchors))
        distribution = -(theirs.softmax(-1) * ours.log_softmax(-1)).sum(-1).mean(-1)
        return _weigh(box, misfit, distribution, wanted[image, cell].amax(1))
