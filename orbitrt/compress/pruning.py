"""Which channels to remove: those that cost the most time for what they do for the loss."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from orbitrt.compress.channels import Group, cut, find_groups
from orbitrt.compress.work import Prices, Work
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.training.loop import Objective
from orbitrt.training.loss import Batch


@dataclass(frozen=True)
class Ladder:
    """The widths that a group may be cut to: multiples, and under the first, its halves."""

    multiple: int
    least: int

    def below(self, widths: np.ndarray) -> np.ndarray:
        """The next rung down, or the same width if there is none."""
        halves = [self.multiple >> n for n in range(1, (self.multiple // self.least).bit_length())]
        rungs = np.array(
            [*reversed(halves), *range(self.multiple, widths.max(), self.multiple)], int
        )
        return np.array([rungs[rungs < width].max(initial=0) or width for width in widths], int)


@dataclass(frozen=True, eq=False)
class PruningPlan:
    groups: Sequence[Group]
    order: Sequence[np.ndarray]
    """Each group's channels, the most important first."""
    widths: np.ndarray

    @property
    def share_removed(self) -> float:
        return 1 - self.widths.sum() / sum(group.width for group in self.groups)

    def apply(self, checkpoint: Checkpoint) -> Checkpoint:
        network, rows = copy.deepcopy(checkpoint.network), zip(self.order, self.widths, strict=True)
        cut(network, dict(zip(self.groups, (order[width:] for order, width in rows), strict=True)))
        return replace(checkpoint, network=network, ranges={})

    def __str__(self) -> str:
        rows = [
            f"{group.name:48}{group.width:5} -> {width:4}"
            for group, width in zip(self.groups, self.widths, strict=True)
        ]
        return "\n".join([*rows, f"{self.share_removed:.0%} of the channels are removed"])


class Pruner:
    """Until `weigh` is called, all channels count the same."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._network = checkpoint.network
        self.groups = find_groups(checkpoint.network)
        self.work = Work.of(checkpoint.network, checkpoint.size, self.groups)
        self.widths = np.array([group.width for group in self.groups])
        self._importance = [np.ones(width) for width in self.widths]

    def weigh(self, batches: Iterable[Batch], objective: Objective) -> None:
        """By the first-order change of the loss if a channel's readers stopped reading it."""
        network = copy.deepcopy(self._network).to(memory_format=torch.channels_last).train()
        self._importance = [np.zeros(width) for width in self.widths]
        for batch in batches:
            network.zero_grad()
            torch.autograd.backward([*objective(network(batch.images), batch).values()])
            slopes = {
                name: (m.weight * m.weight.grad).detach().transpose(0, 1).flatten(1).sum(1).numpy()
                for name, m in network.named_modules()
                if isinstance(m, nn.Conv2d | nn.Linear)
            }
            for group, importance in zip(self.groups, self._importance, strict=True):
                slope = np.zeros(group.width)
                for tie in (tie for tie in group.ties if not tie.is_output):
                    np.add.at(slope, tie.channels, slopes[tie.layer][tie.positions])
                importance += abs(slope)

    def keeping(self, widths: np.ndarray) -> PruningPlan:
        order = [np.argsort(-importance, kind="stable") for importance in self._importance]
        return PruningPlan(self.groups, order, widths)

    def plans(self, prices: Prices, ladder: Ladder) -> Iterator[tuple[PruningPlan, float]]:
        """Ever smaller networks, each with its predicted time, down to the lowest rung."""
        plan = self.keeping(self.widths)
        ranked = [each[order] for each, order in zip(self._importance, plan.order, strict=True)]
        while True:
            widths, time = plan.widths, float(self.work.at(plan.widths) @ prices)
            yield plan, time
            steps = widths - ladder.below(widths)
            if not (open_groups := np.flatnonzero(steps)).size:
                return
            tries = widths - np.diag(steps)[open_groups]
            lost = [ranked[g][widths[g] - steps[g] : widths[g]].sum() for g in open_groups]
            # What is left of a thinned group carries more than its slope said.
            harm = lost * (self.widths / (widths - steps))[open_groups]
            plan = replace(
                plan, widths=tries[(harm / (time - self.work.at(tries) @ prices)).argmin()]
            )

    def plan(
        self, prices: Prices, ladder: Ladder, *, time: float = 0, share: float = 1
    ) -> tuple[PruningPlan, float]:
        """The first that is within this time or has lost this share, or else the smallest."""
        for plan, predicted in self.plans(prices, ladder):
            if predicted <= time or plan.share_removed >= share:
                break
        return plan, predicted
