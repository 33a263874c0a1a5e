"""A network's work as its groups' widths change, and the latency that this work costs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from torch import nn

from orbitrt.compress.channels import Group, is_depthwise
from orbitrt.models.networks import DetectionNetwork
from orbitrt.models.watching import watch

Prices = tuple[float, float, float]
"""The time of a frame whatever its work, of a billion products, and of a million values moved."""


@dataclass(frozen=True, eq=False)
class Work:
    """Columns are layers. Each side's width is what no group owns, plus its share of each group."""

    kernels: np.ndarray
    is_dense: np.ndarray
    cells: np.ndarray
    own_widths: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(
        cls, network: DetectionNetwork, size: tuple[int, int], groups: Sequence[Group]
    ) -> "Work":
        layers = {n: m for n, m in network.named_modules() if isinstance(m, nn.Conv2d | nn.Linear)}
        column = {name: index for index, name in enumerate(layers)}
        shares = np.zeros((2, len(groups), len(layers)))
        for row, group in enumerate(groups):
            for tie in (tie for tie in group.ties if tie.layer in layers):
                sides = slice(None) if is_depthwise(layers[tie.layer]) else int(tie.is_output)
                shares[sides, row, column[tie.layer]] += len(tie.positions) / group.width
        values = watch(network, network.blank(size), lambda x, y: (x.numel(), y.numel()))
        weights = [layer.weight for layer in layers.values()]
        is_dense = np.array([not is_depthwise(layer) for layer in layers.values()])
        outputs = np.array([len(each) for each in weights])
        widths = np.stack(
            [np.where(is_dense, [each.shape[1] for each in weights], outputs), outputs]
        )
        return cls(
            np.array([each[0, 0].numel() for each in weights]),
            is_dense,
            np.array([values[name] for name in layers]).T / widths,
            widths - np.array([group.width for group in groups]) @ shares,
            shares,
        )

    def at(self, widths: np.ndarray) -> np.ndarray:
        """The three amounts that `Prices` are for. `widths` may be a row for each of many tries."""
        before, after = (
            own + widths @ s for own, s in zip(self.own_widths, self.shares, strict=True)
        )
        products = (np.where(self.is_dense, before, 1) * after) @ (self.kernels * self.cells[1])
        values = before @ self.cells[0] + after @ self.cells[1]
        return np.stack([np.ones_like(values), products / 1e9, values / 1e6], axis=-1)

    @property
    def cells_by_group(self) -> np.ndarray:
        return ((self.shares[1] > 0) * self.cells[1]).max(axis=1)


def fit_prices(amounts: Sequence[np.ndarray], latencies: Sequence[float]) -> Prices:
    """From measured engines, with the least relative error."""
    fixed, product, value = nnls(np.divide(amounts, np.c_[latencies]), np.ones(len(latencies)))[0]
    # Noise can make work look free, and then no channel would be worth removing.
    least = 0.01 * latencies[0] / amounts[0]
    return float(fixed), float(max(product, least[1])), float(max(value, least[2]))
