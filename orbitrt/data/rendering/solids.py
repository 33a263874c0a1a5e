"""Simple solids as triangles, and a kit that assembles them into a body."""

import math
from functools import cache

import numpy as np
import trimesh
from numpy.typing import ArrayLike

from orbitrt.data.rendering.bodies import Body, Part
from orbitrt.data.rendering.finishes import Finish


def sheet(grid: np.ndarray) -> np.ndarray:
    """The surface through rows and columns of points."""
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    return np.stack([a, b, c, a, c, d], 2).reshape(-1, 3, 3)


def lathe(outline: ArrayLike, sides: int = 24, turn: float = 1.0) -> np.ndarray:
    """An outline of (radius, z) points, turned about the z axis."""
    radius, z = np.asarray(outline, float).T[..., None]
    angle = 2 * np.pi * turn * (np.arange(sides + 1) + 0.5) / sides
    return sheet(np.stack([radius * np.cos(angle), radius * np.sin(angle), z + 0 * angle], 2))


@cache
def prism(sides: int, taper: float = 1.0) -> np.ndarray:
    """From z = 0 to 1, with its faces 1 from the axis at the bottom. Four sides make a box."""
    radius = 1 / np.cos(np.pi / sides)
    return lathe([(0, 0), (radius, 0), (radius * taper, 1), (0, 1)], sides)


@cache
def ball(subdivisions: int) -> trimesh.Trimesh:
    return trimesh.creation.icosphere(subdivisions)


def pointing(axis: ArrayLike) -> np.ndarray:
    """A rotation that takes z to this direction."""
    x, y, z = np.divide(axis, np.linalg.norm(axis)).tolist()
    turn, level = math.atan2(y, x), math.hypot(x, y)
    cos, sin = math.cos(turn), math.sin(turn)
    return np.array([[-sin, -z * cos, x], [cos, -z * sin, y], [0, level, z]])


class Kit:
    def __init__(self) -> None:
        self._solids: dict[Finish, list[np.ndarray]] = {}

    def add(
        self,
        solid: np.ndarray,
        finish: Finish,
        scale: ArrayLike = 1,
        at: ArrayLike = 0,
        rotation: np.ndarray | None = None,
    ) -> np.ndarray:
        scaled = np.multiply(solid, scale)
        placed = np.add(scaled if rotation is None else scaled @ rotation.T, at)
        self._solids.setdefault(finish, []).append(placed)
        return placed

    def rod(self, start: ArrayLike, end: ArrayLike, radius: float, finish: Finish) -> None:
        span = np.subtract(end, start)
        self.add(prism(5), finish, (radius, radius, math.hypot(*span)), start, pointing(span))

    def body(self, label: int) -> Body:
        parts = [Part(np.concatenate(solids), finish) for finish, solids in self._solids.items()]
        return Body(parts, label).normalised()
