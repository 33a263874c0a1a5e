"""Convolutions with batch normalisation, and their folding into one plain convolution."""

import copy
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from orbitrt.models.watching import watch

M = TypeVar("M", bound=nn.Module)

Activation = Literal["silu", "hardswish", "relu"]
ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "relu": nn.ReLU,
}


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

    @torch.no_grad()
    def unfold(self, variance: Tensor, mean: Tensor) -> None:
        """Once folded: the same function, from unit filters and a normalisation of this output."""
        conv, lengths = self.conv, self.conv.weight.flatten(1).norm(dim=1).clamp(min=1e-6)
        self.norm = norm = _norm(len(lengths)).to(mean.device).eval()
        norm.running_mean, norm.running_var = (mean - conv.bias) / lengths, variance / lengths**2
        norm.weight.data, norm.bias.data = lengths * (norm.running_var + norm.eps).sqrt(), mean
        conv.weight.data, conv.bias = conv.weight / lengths.view(-1, 1, 1, 1), None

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
        super().fold()
        if not self.branches:
            return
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


def convolutions(module: nn.Module) -> dict[str, Conv]:
    return {name: inner for name, inner in module.named_modules() if isinstance(inner, Conv)}


def unfolded(module: M, images: Tensor) -> M:
    """A folded copy with batch normalisation put back, from these images, so that it trains."""

    def moments(_: Tensor, output: Tensor) -> tuple[Tensor, Tensor]:
        return torch.var_mean(output.transpose(0, 1).flatten(1), 1, correction=0)

    seen = watch(result := folded(module), images, moments)
    for name, conv in convolutions(result).items():
        conv.unfold(*seen[f"{name}.conv"])
    return result.requires_grad_()
