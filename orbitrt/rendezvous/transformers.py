"""The forecasting networks: a causal Transformer, with MLPs or with B-spline KAN layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from orbitrt.rendezvous.forecasting import AHEAD, FEATURES, HISTORY, MOTIONS, SPEEDING, STEADY

_WIDTH, _HEADS, _BLOCKS = 32, 4, 2
_SPLINES, _GRID_REACH = 8, 3.5


def cubic_splines(inputs: Tensor) -> Tensor:
    """The uniform cubic B-splines at each input, in closed form, along a new last axis."""
    places = (inputs / _GRID_REACH + 1) * ((_SPLINES - 1) / 2)
    outer = (2 - (places.unsqueeze(-1) - torch.arange(_SPLINES, device=inputs.device)).abs()).relu()
    inner = (outer - 1).relu()
    return (outer * outer * outer - 4 * inner * inner * inner) / 6


class KanLayer(nn.Module):
    """Each edge has a function of its own: a SiLU and a spline, each with learnt weights."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.base = nn.Linear(inputs, outputs)
        self.splines = nn.Linear(inputs * _SPLINES, outputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(functional.silu(x)) + self.splines(cubic_splines(x).flatten(-2))


class _Block(nn.Module):
    def __init__(self, mixer: nn.Module) -> None:
        super().__init__()
        self.before, self.between = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.asking, self.joining = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.mixer = mixer

    def forward(self, x: Tensor) -> Tensor:
        heads = self.asking(self.before(x)).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        heard = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.joining(heard.transpose(1, 2).flatten(2))
        return x + self.mixer(self.between(x))


def _mixer(with_kan: bool) -> nn.Module:
    """Either kind has as many weights."""
    if with_kan:
        return nn.Sequential(KanLayer(_WIDTH, _WIDTH), KanLayer(_WIDTH, _WIDTH))
    hidden = (_SPLINES + 1) * _WIDTH
    return nn.Sequential(nn.Linear(_WIDTH, hidden), nn.GELU(), nn.Linear(hidden, _WIDTH))


class Transformer(nn.Module):
    """It starts as the constant-velocity forecast, and learns what to add."""

    def __init__(self, *, with_kan: bool) -> None:
        super().__init__()
        self.reading = nn.Linear(FEATURES, _WIDTH)
        self.places = nn.Parameter(0.1 * torch.randn(HISTORY, _WIDTH))
        self.blocks = nn.Sequential(*(_Block(_mixer(with_kan)) for _ in range(_BLOCKS)))
        self.answering = nn.Linear(_WIDTH, AHEAD * MOTIONS)
        for parameter in self.answering.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("steady", torch.tensor(STEADY).float())
        self.register_buffer("scales", 0.2 * torch.tensor(SPEEDING[:, (0, 1, 0)]).float())

    def forward(self, features: Tensor) -> Tensor:
        x = self.blocks(self.reading(features.reshape(-1, HISTORY, FEATURES)) + self.places)
        added = self.answering(x).reshape(*features.shape[:-1], AHEAD, MOTIONS)
        return self.steady + self.scales * added
