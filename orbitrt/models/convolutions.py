"""Convolutions with batch normalisation, and their folding into one plain convolution."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

M = TypeVar("M", bound=nn.Module)


def _norm(width: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(width, eps=1e-3, momentum=0.03)


class Conv(nn.Module):
    """Convolution, batch normalisation and activation: the papers' CBS."""

    def __init__(
        self,
        before: int,
        after: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        *,
        groups: int = 1,
        activation: type[nn.Module] = nn.SiLU,
    ) -> None:
        super().__init__()
        rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (rows - 1) // 2, (columns - 1) // 2
        self.conv = nn.Conv2d(before, after, kernel, stride, padding, groups=groups, bias=False)
        self.norm: nn.Module = _norm(after)
        self.activation = activation()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))

    def fold(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()

    def reorder_inputs(self, order: Tensor) -> None:
        """Expect the first channels in another order: at place i, what came at `order[i]`."""
        self.conv.weight.data[:, : len(order)] = self.conv.weight.data[:, order]

    def reorder_outputs(self, order: Tensor) -> None:
        self.fold()
        for values in (self.conv.weight, self.conv.bias):
            values.data = values.data[order]


class RepConv(Conv):
    """REB's unit: 3x3, 1x1 and identity branches in training, and one 3x3 once folded."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3)
        self.branches = nn.ModuleList([Conv(width, width, activation=nn.Identity), _norm(width)])

    def forward(self, x: Tensor) -> Tensor:
        total = self.norm(self.conv(x))
        for branch in self.branches:
            total = total + branch(x)
        return self.activation(total)

    def fold(self) -> None:
        """Equations 3 to 8 of the YOLO-GRBI paper."""
        if not self.branches:
            return
        super().fold()
        pointwise, identity_norm = self.branches
        identity = copy.deepcopy(pointwise.conv)
        nn.init.dirac_(identity.weight)
        with torch.no_grad():
            for conv, norm in ((pointwise.conv, pointwise.norm), (identity, identity_norm)):
                branch = fuse_conv_bn_eval(conv, norm)
                self.conv.weight += functional.pad(branch.weight, (1, 1, 1, 1))
                self.conv.bias += branch.bias
        self.branches = nn.ModuleList()


def folded(module: M) -> M:
    """A copy for inference, with no batch normalisation, parallel branch or shuffle left."""

    def fold_below(parent: nn.Module) -> None:
        # A block may regroup its own convolutions, so it goes before them.
        if hasattr(parent, "fold"):
            parent.fold()
        for child in parent.children():
            fold_below(child)

    fold_below(result := copy.deepcopy(module).eval())
    return result
