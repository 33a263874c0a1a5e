"""What surfaces look like: paint, foil, solar cells and stone."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering.chance import fractal, log_uniform, pick, tint

_TILE = (64, 64)
_GOLD, _COPPER, _SILVER = (0.85, 0.5, 0.12), (0.6, 0.25, 0.1), (0.7, 0.7, 0.72)


@dataclass(frozen=True, eq=False)
class Finish:
    texture: np.ndarray
    """A tile of linear RGB that repeats."""
    metallic: float = 0.0
    roughness: float = 0.7


def _mottled(rng: Generator, colour: np.ndarray, depth: float) -> np.ndarray:
    return (colour * np.exp(depth * fractal(rng, _TILE, 16, 0.8))[..., None]).clip(0, 1)


def paint(rng: Generator) -> Finish:
    shade = pick(rng, (0.8, 0.4, 0.12, 0.025), (4, 2, 2, 2))
    colour = tint(rng, [shade] * 3, pick(rng, (0.04, 0.15, 0.7), (6, 3, 1)))
    texture = _mottled(rng, colour, rng.uniform(0, 0.2))
    for _ in range(pick(rng, (0, 4, 14))):  # hatches, radiators and seams
        corner = rng.integers(_TILE[0], size=2)
        far, patch = corner + rng.integers(1, 24, 2), [log_uniform(rng, 0.02, 0.9)] * 3
        cv2.rectangle(texture, corner.tolist(), far.tolist(), patch, pick(rng, (-1, 1)))
    return Finish(texture, pick(rng, (0, 0.6), (3, 1)), rng.uniform(0.3, 0.9))


def foil(rng: Generator) -> Finish:
    colour = tint(rng, pick(rng, (_GOLD, _COPPER, _SILVER, (0.06,) * 3), (4, 1, 2, 2)))
    texture = _mottled(rng, colour, rng.uniform(0.1, 0.7))
    return Finish(texture, rng.uniform(0.3, 0.9), rng.uniform(0.25, 0.6))


def hull(rng: Generator) -> Finish:
    return pick(rng, (paint, foil), (3, 2))(rng)


def solar_cells(rng: Generator) -> Finish:
    colours = (0.02, 0.04, 0.16), (0.02, 0.02, 0.03), (0.12, 0.1, 0.18), (0.25, 0.12, 0.05)
    texture = _mottled(rng, tint(rng, pick(rng, colours), 0.25), rng.uniform(0, 0.25))
    line = log_uniform(rng, 0.05, 0.8)
    texture[:: pick(rng, (4, 8, 16))] = texture[:, :: pick(rng, (8, 16, 32))] = line
    return Finish(texture, rng.uniform(0, 0.6), rng.uniform(0.2, 0.6))


def stone(rng: Generator) -> Finish:
    colour = tint(rng, pick(rng, ((1, 1, 1), (1, 0.85, 0.7))), 0.03) * log_uniform(rng, 0.1, 0.6)
    return Finish(_mottled(rng, colour, rng.uniform(0.05, 0.4)), 0, 1)
