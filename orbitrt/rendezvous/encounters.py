"""Seeded scenes for the simulation: two spheres before the paper's rig, which may collide."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering.chance import direction
from orbitrt.data.rendering.geometry import Pinhole
from orbitrt.data.rendering.settings import Stage
from orbitrt.data.rendering.stereo import Rig, Script, film, tumbling
from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.planning import least_seconds
from orbitrt.tracking.collisions import Paths, fly

RIG, SCRIPT = Rig(Pinhole(720, 1280, 60)), Script(frames=75)
RADII = np.full(2, SCRIPT.diameter / 2)
_SPEEDS, _CLOSING_SPEEDS, _CONTACT_TIMES = (0.1, 0.4), (0.3, 0.8), (0.5, 0.9)
_RESTITUTIONS, _POSTURES = (0.6, 1.0), 8


def _random_paths(rng: Generator, collides: bool) -> Paths:
    """The target is the first sphere. The other is aimed at it, or past it."""
    place = RIG.camera.ray(rng.uniform(0, RIG.camera.extent)) * rng.uniform(*SCRIPT.depths)
    velocity, normal = direction(rng) * rng.uniform(*_SPEEDS), direction(rng)
    slant = direction(rng)
    slant -= (slant @ normal) * normal
    closing = -(normal + 0.7 * slant) * rng.uniform(*_CLOSING_SPEEDS)
    apart = normal * RADII.sum() if collides else direction(rng) * rng.uniform(0.2, 0.6)
    velocities = np.array([velocity, velocity + closing])
    starts = np.array([place, place + apart]) - rng.uniform(*_CONTACT_TIMES) * velocities
    return fly(starts, velocities, RADII, SCRIPT.times[-1], None, rng.uniform(*_RESTITUTIONS))


def _stays_in_view(paths: Paths) -> bool:
    """The target throughout, and the other for the first second."""
    positions = paths.at(SCRIPT.times)
    points = np.vstack([positions[::-6, 0], positions[0, 0], positions[:31:6, 1]])
    near, far = SCRIPT.depths
    is_apart = np.linalg.norm(positions[0, 0] - positions[0, 1]) > 2 * RADII.sum()
    return is_apart and all(near <= p[2] <= far and RIG.sees(p, RADII[0]) for p in points)


@dataclass(frozen=True, eq=False)
class Encounter:
    seed: int
    paths: Paths

    @classmethod
    def seeded(cls, seed: int) -> "Encounter":
        """The spheres collide if the seed is even. Nothing here knows of the arm."""
        rng, collides = np.random.default_rng([seed, 0]), seed % 2 == 0
        while True:
            paths = _random_paths(rng, collides)
            if bool(paths.collisions) == collides and _stays_in_view(paths):
                return cls(seed, paths)

    @property
    def contact_time(self) -> float | None:
        return self.paths.collisions[0][0] if self.paths.collisions else None

    def frames(self) -> Iterator[list[np.ndarray]]:
        rng, size = np.random.default_rng([self.seed, 1]), (RIG.camera.height, RIG.camera.width)
        stage, positions = Stage(size), self.paths.at(SCRIPT.times)
        flights = [tumbling(rng, stage, SCRIPT, positions[:, body]) for body in range(len(RADII))]
        for views in film(rng, RIG, flights, stage):
            yield [frame for frame, _ in views]

    def is_reachable(self, arm: Arm) -> bool:
        """For an arm that knows the true path from the start, and need not move smoothly."""
        rng, positions = np.random.default_rng(0), self.paths.at(SCRIPT.times)[:, 0]
        guesses = [arm.home, *rng.uniform(arm.low, arm.high, (_POSTURES, len(arm.home)))]
        postures = (arm.solve(positions, guess, tries=1) for guess in guesses)
        return any((least_seconds(arm, arm.home, each) <= SCRIPT.times).any() for each in postures)
