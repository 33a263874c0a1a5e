"""Random debris: rocks, torn pieces of spacecraft, and spheres such as tanks and coolant drops."""

import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering import finishes
from orbitrt.data.rendering.bodies import DEBRIS, Body, Part
from orbitrt.data.rendering.chance import attitude, direction, log_uniform, pick
from orbitrt.data.rendering.solids import Kit, ball, lathe, prism, sheet


def _lumps(rng: Generator, points: np.ndarray, frequency: float) -> np.ndarray:
    waves = np.sin(points @ rng.normal(0, frequency, (3, 12)) + rng.uniform(0, 2 * np.pi, 12))
    return waves.mean(-1, keepdims=True)


def rock(rng: Generator) -> Body:
    mesh = ball(pick(rng, (1, 3), (1, 4)))
    points, rugged = np.asarray(mesh.vertices), rng.uniform(0.3, 1)
    height = 1 + sum(rugged / frequency * _lumps(rng, points, frequency) for frequency in (1.5, 5))
    for _ in range(rng.integers(8)):  # craters
        distance = np.linalg.norm(points - direction(rng), axis=1, keepdims=True)
        height -= 0.12 * np.exp(-((distance / rng.uniform(0.15, 0.45)) ** 4))
    points = points * height * (1, *rng.uniform(0.5, 1, 2))
    return Body([Part(points[mesh.faces], finishes.stone(rng))], DEBRIS).normalised()


def fragment(rng: Generator) -> Body:
    kit, finish = Kit(), pick(rng, (finishes.hull, finishes.solar_cells), (4, 1))(rng)
    form = pick(rng, ("plate", "shell", "fitting"), (3, 1.5, 1.5))
    if form == "plate":
        steps = np.linspace(-1, 1, rng.integers(3, 7))
        grid = np.stack(np.broadcast_arrays(steps[:, None], steps * rng.uniform(0.3, 1), 0.0), 2)
        solid = sheet(grid + rng.normal(0, rng.uniform(0.03, 0.18), grid.shape))
    elif form == "shell":
        outline = np.column_stack([rng.uniform(0.6, 1, 4), np.linspace(0, rng.uniform(0.6, 3), 4)])
        solid = lathe(outline, 10, rng.uniform(0.25, 1))
        solid = solid + (0, 0, 1) * _lumps(rng, solid, 4)
    else:
        solid = prism(pick(rng, (3, 4, 12))) * (*rng.uniform(0.3, 0.8, 2), log_uniform(rng, 0.5, 3))
    kit.add(solid, finish)
    for _ in range(pick(rng, (0, 1, 3))):  # struts and brackets
        at = pick(rng, list(solid)).mean(0)
        scale = (rng.uniform(0.03, 0.25), 0.04, rng.uniform(0.3, 1.2))
        kit.add(prism(4), finishes.hull(rng), scale, at, attitude(rng))
    return kit.body(DEBRIS)


def sphere(rng: Generator) -> Body:
    return Body([Part(ball(3).triangles, finishes.hull(rng))], DEBRIS).normalised()


def debris(rng: Generator) -> Body:
    return pick(rng, (rock, fragment, sphere), (9, 9, 2))(rng)
