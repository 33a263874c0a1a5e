"""Random spacecraft: a bus, with wings, dishes, booms and small equipment."""

import numpy as np
import trimesh
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from orbitrt.data.rendering import finishes
from orbitrt.data.rendering.bodies import SPACECRAFT, Body
from orbitrt.data.rendering.chance import direction, log_uniform, pick
from orbitrt.data.rendering.solids import Kit, ball, lathe, pointing, prism

_DISH = lathe([(radius, 0.35 * radius**2) for radius in np.linspace(0, 1, 6)])
_TUBE = lathe([(0, 0), (1, 0), (1, 1), (0.88, 1), (0.88, 0.3), (0, 0.3)])
_NOZZLE = lathe([(0.25, 0), (0.65, 0.35), (0.88, 0.7), (1, 1)])


class _Builder:
    def __init__(self, rng: Generator) -> None:
        self.rng, self.kit = rng, Kit()
        self.skins = [finishes.hull(rng) for _ in range(3)]
        self.cells, self.trim = finishes.solar_cells(rng), finishes.paint(rng)
        self.length = log_uniform(rng, 1.0, 5.0)
        self.surface = self._bus()

    def _bus(self) -> np.ndarray:
        rng, solids = self.rng, []
        cuts = np.diff([0, *np.sort(rng.uniform(0.3, 0.95, rng.integers(3))), 1]) * self.length
        for index, length in enumerate(cuts):
            sides = pick(rng, (4, 6, 8, 32), (5, 1.5, 1, 3))
            solid = prism(sides, pick(rng, (1.0, 0.7, 0.3), (8, 2, index)))
            width = rng.uniform(0.4, 1.1) if index else 1.0
            depth = width * (rng.uniform(0.55, 1) if sides == 4 else 1)
            at = (0, 0, cuts[:index].sum() - self.length / 2)
            skin = pick(rng, (self.skins[index], self.cells), (7, 1))
            solids.append(self.kit.add(solid, skin, (width, depth, length), at))
        return np.concatenate(solids)

    def mounts(self, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Places on the bus, each with a rotation whose z points outwards."""
        normals = -trimesh.triangles.cross(self.surface)
        areas = np.linalg.norm(normals, axis=1)
        faces = self.rng.choice(len(areas), count, p=areas / areas.sum())
        return [
            (self.rng.dirichlet((1, 1, 1)) @ self.surface[face], pointing(normals[face]))
            for face in faces
        ]

    def wings(self) -> None:
        rng = self.rng
        count, panels = pick(rng, (0, 1, 2, 3, 4), (5, 2.5, 6, 1, 1)), rng.integers(1, 5)
        width, span = log_uniform(rng, 0.45, 1.5), log_uniform(rng, 1.5, 10)
        yoke, gap = pick(rng, (0.0, rng.uniform(0.2, 2))), rng.uniform(0, 0.1)
        height = rng.uniform(-0.5, 0.5) * self.length
        tilt = Rotation.from_euler("z", pick(rng, (0.0, rng.uniform(0, np.pi)))).as_matrix()
        front, back = (pick(rng, (self.cells, self.trim), odds) for odds in ((6, 1), (1, 1)))
        for angle in 2 * np.pi * np.arange(count) / max(count, 1):
            out, root = np.array([np.cos(angle), np.sin(angle), 0]), np.array([0, 0, height])
            self.kit.rod(root, root + out * (1 + yoke + 0.9 * span), 0.03, self.trim)
            turn, panel = pointing(out) @ tilt, (width, 0.015, span / panels * (1 - gap))
            for index in range(panels):
                at = root + out * (1 + yoke + span * index / panels)
                self.kit.add(prism(4), front, panel, at + 0.015 * turn[:, 1], turn)
                self.kit.add(prism(4), back, panel, at - 0.015 * turn[:, 1], turn)

    def shields(self) -> None:
        """Panels on the bus's sides, or a deck or sunshield across one end."""
        rng, finish = self.rng, pick(self.rng, (self.cells, self.skins[2]), (2, 1))
        if rng.random() < 0.15:
            scale, at = (*rng.uniform(1.1, 2.2, 2), 0.06), (0.0, 0, -self.length / 2)
            self.kit.add(prism(pick(rng, (4, 6, 32))), finish, scale, at)
        for side in (1, -1)[: pick(rng, (0, 1, 2), (4, 1, 1))]:
            length = self.length * rng.uniform(0.7, 1.15)
            scale, at = (0.03, rng.uniform(0.7, 1.4), length), (1.06 * side, 0, -length / 2)
            self.kit.add(prism(4), finish, scale, at)

    def dishes(self) -> None:
        rng = self.rng
        for at, turn in self.mounts(pick(rng, (0, 1, 2, 3), (5, 4, 1.5, 0.5))):
            radius, finish = log_uniform(rng, 0.3, 1.8), pick(rng, (self.trim, self.skins[1]))
            centre = at + turn[:, 2] * radius * rng.uniform(0.1, 1.2)
            aim = pointing(turn[:, 2] + rng.uniform(0, 0.9) * direction(rng))
            self.kit.rod(at, centre, 0.05, self.trim)
            rim = self.kit.add(_DISH, finish, radius, centre, aim)[-48::16, 1]
            for foot in rim[: pick(rng, (0, 3))]:
                self.kit.rod(foot, centre + aim[:, 2] * radius, 0.015, self.trim)

    def booms(self) -> None:
        rng = self.rng
        for at, turn in self.mounts(pick(rng, (0, 1, 2, 4), (4, 3, 2, 1.5))):
            tip = at + (turn[:, 2] + 0.4 * direction(rng)) * log_uniform(rng, 0.5, 4.5)
            radius, finish = log_uniform(rng, 0.012, 0.06), pick(rng, (self.trim, *self.skins))
            for foot in at + 0.35 * rng.standard_normal((pick(rng, (1, 3), (4, 1)), 3)):
                self.kit.rod(0.7 * foot, tip, radius, finish)
            if rng.random() < 0.4:
                self.kit.add(prism(6), finish, rng.uniform(0.05, 0.2, 3), tip, turn)

    def equipment(self) -> None:
        rng, solids = self.rng, (prism(4), prism(12), _TUBE, _NOZZLE, ball(2).triangles)
        for at, turn in self.mounts(int(log_uniform(rng, 8, 100))):
            size = log_uniform(rng, 0.04, 0.3) * pick(rng, (1, 2.2), (12, 1))
            solid, tall = pick(rng, solids, (6, 2, 1.5, 0.7, 0.5)), log_uniform(rng, 0.1, 2.5)
            wide = log_uniform(rng, 0.3, 2.5) if solid is solids[0] else 1
            finish = pick(rng, (self.trim, *self.skins))
            self.kit.add(solid, finish, size * np.array([1, wide, tall]), at, turn)


def spacecraft(rng: Generator) -> Body:
    builder = _Builder(rng)
    for step in (builder.wings, builder.shields, builder.dishes, builder.booms, builder.equipment):
        step()
    return builder.kit.body(SPACECRAFT)
