"""Random numbers, directions and patterns."""

import math
from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

T = TypeVar("T")
Size = tuple[int, int]


def pick(rng: Generator, options: Sequence[T], weights: Sequence[float] | None = None) -> T:
    shares = None if weights is None else np.divide(weights, sum(weights))
    return options[rng.choice(len(options), p=shares)]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def direction(rng: Generator) -> np.ndarray:
    vector = rng.standard_normal(3)
    return vector / np.linalg.norm(vector)


def attitude(rng: Generator) -> np.ndarray:
    return Rotation.from_quat(rng.standard_normal(4)).as_matrix()


def tint(rng: Generator, colour: Sequence[float] = (1, 1, 1), spread: float = 0.1) -> np.ndarray:
    return np.multiply(colour, np.exp(rng.normal(0, spread, 3))).astype(np.float32)


def pixel_grid(size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's x and y, as a row and a column that broadcast."""
    return np.arange(size[1], dtype=np.float32), np.arange(size[0], dtype=np.float32)[:, None]


def fractal(rng: Generator, size: Size, grain: float, roughness: float = 0.55) -> np.ndarray:
    """Noise of unit variance. Each halving of `grain`, in pixels, has `roughness` times as much."""
    field: np.ndarray = np.zeros((2, 2), np.float32)
    weight = 1.0
    while grain >= 1.5:
        rows, columns = (int(side / grain) + 2 for side in size)
        field = cv2.resize(field, (columns, rows), interpolation=cv2.INTER_CUBIC)
        field = field + weight * rng.standard_normal(field.shape, np.float32)
        grain, weight = grain / 2.1, weight * roughness
    field = cv2.resize(field, size[::-1], interpolation=cv2.INTER_CUBIC)
    return (field - field.mean()) / (field.std() + 1e-6)


def ramp(values: np.ndarray, middle: float, width: float) -> np.ndarray:
    """From 0 to 1 over `width` around `middle`, with a last axis for the colours."""
    return ((values - middle) / width + 0.5).clip(0, 1)[..., None]
