"""Which channels of a network are tied, and must go together. Torch-Pruning traces the ties."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch_pruning as tp
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from orbitrt.models.attention import RoutingAttention
from orbitrt.models.context import SubPixel
from orbitrt.models.networks import DetectionNetwork

_LAYERS = (nn.Conv2d, nn.Linear, nn.BatchNorm2d, nn.LayerNorm)


@dataclass(frozen=True, eq=False)
class Tie:
    """The `positions` on one side of a layer, and the channel of the group that each carries."""

    layer: str
    is_output: bool
    positions: np.ndarray
    channels: np.ndarray


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    width: int
    ties: tuple[Tie, ...]


class _SplitsAsSlices(TorchFunctionMode):
    """Torch-Pruning mixes up the parts of a split when each has several readers."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.split and isinstance(args[1], list):
            return args[0].tensor_split(np.cumsum(args[1])[:-1].tolist(), **kwargs)
        return function(*args, **(kwargs or {}))


class _SizedSlice(tp.ops.SlicePruner):
    """Its own does not know a slice's width, and so misplaces what is concatenated to one."""

    def get_out_channels(self, layer: Any) -> int | None:
        return layer.end - layer.start if layer.dim == 1 else None


class _Whole(tp.BasePruningFunc):
    """Has a block traced as one layer, since it moves channels into other axes and back."""

    def prune_out_channels(self, layer: nn.Module, _: Any) -> nn.Module:
        raise NotImplementedError("`cut` takes the block's own layers")

    def prune_in_channels(self, layer: nn.Module, _: Any) -> nn.Module:
        raise NotImplementedError("`cut` takes the block's own layers")

    def get_out_channels(self, block: nn.Module) -> int:
        is_sub_pixel = isinstance(block, SubPixel)
        return block.conv.out_channels // 4 if is_sub_pixel else block.out.out_features

    def get_in_channels(self, block: nn.Module) -> int:
        return block.conv.in_channels if isinstance(block, SubPixel) else block.qkv.in_features


def _on_layers(module: nn.Module, tie: Tie) -> Iterator[Tie]:
    if isinstance(module, _LAYERS):
        yield tie
    elif isinstance(module, SubPixel) and tie.is_output:
        positions = (4 * tie.positions[:, None] + np.arange(4)).ravel()
        for layer in ("conv", "norm"):
            yield Tie(f"{tie.layer}.{layer}", True, positions, tie.channels.repeat(4))
    else:
        layer = "conv" if isinstance(module, SubPixel) else "out" if tie.is_output else "qkv"
        yield Tie(f"{tie.layer}.{layer}", tie.is_output, tie.positions, tie.channels)


def is_depthwise(layer: nn.Module) -> bool:
    return getattr(layer, "groups", 1) > 1


def _mixes_channels(module: nn.Module) -> bool:
    kinds = (nn.Conv2d, nn.Linear, SubPixel, RoutingAttention)
    return isinstance(module, kinds) and not is_depthwise(module)


def find_groups(network: DetectionNetwork) -> list[Group]:
    """Every group that can shrink, of a network that `unfolded` made: it has no shuffle left."""

    def forward(module: nn.Module, images: Tensor) -> Any:
        with _SplitsAsSlices():
            return module(images)

    wholes = {SubPixel: _Whole(), RoutingAttention: _Whole()}
    graph = tp.DependencyGraph()
    graph.REGISTERED_PRUNERS[tp.ops.OPTYPE.SLICE] = _SizedSlice()
    # Large enough that no map is one cell, which Torch-Pruning would take for a flattening.
    graph.build_dependency(
        network, network.blank((512, 512)), forward, customized_pruners=wholes, verbose=False
    )
    names = {module: name for name, module in network.named_modules()}
    roots = [module for module in names if module in graph.module2node and _mixes_channels(module)]
    taken = {branch[-1] for branch in (*network.boxes, *network.scores)}
    groups = {}
    # Narrowest first: a layer that feeds several groups is then met only as a part of each.
    for root in sorted(roots, key=graph.get_out_channels):
        if root in taken:
            continue
        width, cut_outputs = graph.get_out_channels(root), graph.get_pruner_of_module(root)
        ties: dict[tuple[nn.Module, bool], dict[int, int]] = {}
        for item in graph.get_pruning_group(root, cut_outputs.prune_out_channels, range(width)):
            if (module := item.dep.target.module) in names:
                is_output = graph.is_out_channel_pruning_fn(item.dep.handler)
                side = module, is_output or not _mixes_channels(module)
                ties.setdefault(side, {}).update(zip(item.idxs, item.root_idxs, strict=True))
        taken |= {module for module, is_output in ties if is_output}
        on_layers = [
            each
            for (module, is_output), at in ties.items()
            for each in _on_layers(
                module, Tie(names[module], is_output, *np.array([*at.items()]).T)
            )
        ]
        groups[root] = Group(names[root].removesuffix(".conv"), width, tuple(on_layers))
    return [groups[root] for root in roots if root in groups]


@torch.no_grad()
def cut(network: DetectionNetwork, removed: Mapping[Group, np.ndarray]) -> None:
    """Take these channels of each group out of every layer that holds them."""
    positions: dict[tuple[str, bool], list[int]] = {}
    for group, channels in removed.items():
        for tie in group.ties:
            held = tie.positions[np.isin(tie.channels, channels)]
            positions.setdefault((tie.layer, tie.is_output), []).extend(held.tolist())
    for (name, is_output), gone in positions.items():
        layer = network.get_submodule(name)
        pruner = tp.function.PrunerBox[tp.ops.module2type(layer)]
        (pruner.prune_out_channels if is_output else pruner.prune_in_channels)(layer, gone)
