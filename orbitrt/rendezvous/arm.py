"""A serial arm of revolute joints, from its DH table. Every method takes batches of angles."""

import math
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from scipy.spatial.transform import Rotation

from orbitrt.errors import OrbitrtError
from orbitrt.settings import read_toml

_PAPER_ARM = Path(__file__).with_name("arm.toml")
_SOLVED, _ROUNDS, _LONGEST_STEP, _LEAST_DAMPING, _DAMPING = 1e-6, 60, 0.5, 1e-8, 0.05

Length = Annotated[float, Meta(ge=-100, le=100)]
Angle = Annotated[float, Meta(ge=-4 * math.pi, le=4 * math.pi)]
Limit = Annotated[float, Meta(ge=1e-3, le=1e3)]


class Joint(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    d: Length = 0.0
    a: Length = 0.0
    alpha: Angle = 0.0
    offset: Angle = 0.0
    low: Angle = -math.pi
    high: Angle = math.pi
    home: Angle = 0.0
    speed: Limit = 2.5
    acceleration: Limit = 15.0


class Table(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    joint: Annotated[tuple[Joint, ...], Meta(min_length=1, max_length=16)]
    position: tuple[Length, Length, Length] = (0.0, 0.0, 0.0)
    rotation: tuple[Angle, Angle, Angle] = (0.0, 0.0, 0.0)


def least_change(
    jacobians: np.ndarray, wanted: np.ndarray, damping: np.ndarray | float = 1e-4
) -> np.ndarray:
    """The smallest joint motion that moves the hand so. Damping bounds it near a singularity."""
    transposed = np.swapaxes(jacobians, -1, -2)
    gram = jacobians @ transposed + np.multiply.outer(damping, np.eye(wanted.shape[-1]))
    return (transposed @ np.linalg.solve(gram, wanted[..., None]))[..., 0]


class Arm:
    """Positions and poses are in the world, in which `base` is the arm's own frame."""

    def __init__(self, table: Table) -> None:
        columns = np.array([msgspec.structs.astuple(joint) for joint in table.joint]).T
        d, a, alpha, self._offsets, self.low, self.high, self.home = columns[:7]
        self.speeds, self.accelerations = columns[7:]
        self.reach = float(np.hypot(a, d).sum())
        self.base, self._links = np.eye(4), np.tile(np.eye(4), (len(d), 1, 1))
        self.base[:3, :3] = Rotation.from_rotvec(table.rotation).as_matrix()
        self.base[:3, 3] = table.position
        self._links[:, :3, :3] = Rotation.from_rotvec(np.outer(alpha, (1, 0, 0))).as_matrix()
        self._links[:, 0, 3], self._links[:, 2, 3] = a, d

    @classmethod
    def load(cls, path: Path | None = None) -> "Arm":
        table = read_toml(path or _PAPER_ARM, Table)
        for number, joint in enumerate(table.joint, 1):
            if not joint.low < joint.home < joint.high:
                raise OrbitrtError(f"{path}: joint {number}: give a home between low and high")
        return cls(table)

    def frames(self, angles: np.ndarray) -> np.ndarray:
        """The base's pose and then each link's, as 4x4 matrices."""
        turns = (np.asarray(angles) + self._offsets)[..., None]
        cos, sin, x, y = np.cos(turns), np.sin(turns), self._links[:, 0], self._links[:, 1]
        frames = np.empty((*turns.shape[:-2], len(x) + 1, 4, 4))
        frames[..., 0, :, :], frames[..., 1:, :, :] = self.base, self._links
        frames[..., 1:, 0, :], frames[..., 1:, 1, :] = cos * x - sin * y, sin * x + cos * y
        for link in range(len(x)):
            frames[..., link + 1, :, :] = frames[..., link, :, :] @ frames[..., link + 1, :, :]
        return frames

    def pose(self, angles: np.ndarray) -> np.ndarray:
        return self.frames(angles)[..., -1, :, :]

    def hand(self, angles: np.ndarray) -> np.ndarray:
        return self.pose(angles)[..., :3, 3]

    def jacobian(self, angles: np.ndarray) -> np.ndarray:
        """The hand's velocity and then its spin, for a unit speed of each joint."""
        return self._jacobian(self.frames(angles))

    @staticmethod
    def _jacobian(frames: np.ndarray) -> np.ndarray:
        axes, origins = frames[..., :-1, :3, 2], frames[..., :3, 3]
        swings = np.cross(axes, origins[..., -1:, :] - origins[..., :-1, :])
        return np.swapaxes(np.concatenate([swings, axes], -1), -1, -2)

    def solve(
        self,
        positions: np.ndarray,
        guess: np.ndarray,
        rotations: np.ndarray | None = None,
        tries: int = 8,
        rounds: int = _ROUNDS,
    ) -> np.ndarray:
        """Angles within the limits for each row of `positions`, or NaN where none was found.

        The first try starts from `guess` and stays near it; the others start at random.
        """
        starts = np.broadcast_to(guess, (len(positions), len(self.home)))
        solved, rng = np.full(starts.shape, np.nan), np.random.default_rng(0)
        rows = np.flatnonzero(np.linalg.norm(positions - self.base[:3, 3], axis=1) <= self.reach)
        for _ in range(tries):
            turned = None if rotations is None else rotations[rows]
            solved[rows] = self._descend(starts[rows], positions[rows], turned, rounds)
            rows = rows[np.isnan(solved[rows, 0])]
            starts = rng.uniform(self.low, self.high, starts.shape)
        return solved

    def _descend(
        self, angles: np.ndarray, positions: np.ndarray, rotations: np.ndarray | None, rounds: int
    ) -> np.ndarray:
        """Levenberg and Marquardt's method, damped by the error that is left."""
        solved, rows = np.full(angles.shape, np.nan), np.arange(len(angles))
        for _ in range(rounds):
            if not len(rows):
                break
            frames = self.frames(angles)
            errors = positions[rows] - frames[:, -1, :3, 3]
            if rotations is not None:
                turns = rotations[rows] @ np.swapaxes(frames[:, -1, :3, :3], 1, 2)
                errors = np.hstack([errors, Rotation.from_matrix(turns).as_rotvec()])
            squares = (errors * errors).sum(1)
            is_done = squares < _SOLVED**2
            solved[rows[is_done]] = angles[is_done]
            jacobians = self._jacobian(frames)[:, : errors.shape[1]]
            steps = least_change(jacobians, errors, _LEAST_DAMPING + _DAMPING * squares)
            steps /= np.maximum(np.abs(steps).max(1, keepdims=True) / _LONGEST_STEP, 1)
            rows, angles = rows[~is_done], (angles + steps).clip(self.low, self.high)[~is_done]
        return solved
