"""`orbitrt render --stereo`: sequences from a calibrated pair of cameras, with the true paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import cv2
import msgspec
import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from orbitrt.data.rendering import debris
from orbitrt.data.rendering.backdrops import backdrop
from orbitrt.data.rendering.bodies import CLASSES
from orbitrt.data.rendering.chance import attitude, direction, tint
from orbitrt.data.rendering.geometry import Pinhole, Pose
from orbitrt.data.rendering.output import in_parallel, new_folder, save_picture
from orbitrt.data.rendering.scenes import random_spacecraft
from orbitrt.data.rendering.sensor import Sensor
from orbitrt.data.rendering.settings import Stage
from orbitrt.data.rendering.tracer import Light, Tracer
from orbitrt.errors import OrbitrtError

Shape = Literal["sphere", "debris", "spacecraft"]
_EYES = ("left", "right")
_TRIES = 1000


@dataclass(frozen=True)
class Rig:
    """Two equal cameras, in metres and degrees. The world's frame is the left camera's."""

    camera: Pinhole
    baseline: float = 0.5
    convergence: float = 0.0
    """The angle between the optical axes. Each camera turns inwards by half of it."""

    @property
    def eyes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each camera, the R and T that take a world point p to R @ p + T."""
        half = Rotation.from_euler("y", self.convergence / 2, degrees=True).as_matrix()
        return [(np.eye(3), np.zeros(3)), (half @ half, -self.baseline * half[:, 0])]

    def sees(self, point: np.ndarray, radius: float) -> bool:
        seen = np.array([rotation @ point + shift for rotation, shift in self.eyes])
        room = seen[:, 2:] * self.camera.extent / 2 / self.camera.focal
        return bool((np.abs(seen[:, :2]) + 1.5 * radius < room).all())

    def calibration(self) -> str:
        """In the names of OpenCV's stereo calibration sample."""
        file = cv2.FileStorage(".yaml", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
        file.write("image_width", self.camera.width)
        file.write("image_height", self.camera.height)
        for number in "12":
            file.write(f"M{number}", self.camera.matrix)
            file.write(f"D{number}", np.zeros((1, 5)))
        file.write("R", self.eyes[1][0])
        file.write("T", self.eyes[1][1][:, None])
        return file.releaseAndGetString()


@dataclass(frozen=True, eq=False)
class Flight:
    """A body, with its centre and its rotation in the world at each frame."""

    tracer: Tracer
    radius: float
    positions: np.ndarray
    rotations: np.ndarray


@dataclass(frozen=True)
class Script:
    """What the sequences of one run share. Lengths are in metres."""

    frames: int = 60
    rate: float = 30.0
    bodies: int = 2
    shape: Shape = "sphere"
    diameter: float = 0.1
    depths: tuple[float, float] = (1.0, 3.0)

    @property
    def times(self) -> np.ndarray:
        return np.arange(self.frames) / self.rate


def _random_flight(rng: Generator, stage: Stage, rig: Rig, script: Script) -> Flight:
    """A straight, steady, tumbling pass between two points that both cameras see."""
    radius, times = script.diameter / 2, script.times
    points = (
        rig.camera.ray(rng.uniform(0, rig.camera.extent)) * rng.uniform(*script.depths)
        for _ in range(_TRIES)
    )
    ends = [point for point in points if rig.sees(point, radius)][:2]
    if len(ends) < 2:
        raise OrbitrtError(
            "the cameras share no view of such a body at these --depths: "
            "give a wider --fov, a shorter --baseline or greater --depths"
        )
    if script.shape == "spacecraft":
        tracer = random_spacecraft(rng, stage)
    else:
        tracer = Tracer((debris.sphere if script.shape == "sphere" else debris.debris)(rng))
    spin = Rotation.from_rotvec(np.outer(times, direction(rng) * rng.uniform(0, 1.5)))
    positions = np.linspace(ends[0], ends[1], len(times))
    return Flight(tracer, radius, positions, spin.as_matrix() @ attitude(rng))


def film(
    rng: Generator, rig: Rig, flights: Sequence[Flight], stage: Stage
) -> Iterator[list[tuple[np.ndarray, list[np.ndarray | None]]]]:
    """For each instant and each camera: the frame, and each body's box if it is in that frame."""
    camera, sensor = rig.camera, Sensor()
    sun = direction(rng) - (0, 0, 1), tint(rng, spread=0.05) * rng.uniform(1, 2.5)
    fill = np.array([0, 0, -1]), np.full(3, 0.1)
    # The backdrop is at infinity, so only a camera's turn moves it.
    sky = backdrop(rng, (camera.height, camera.width), stage.backgrounds, stage.bit_depth)
    warps = (camera.matrix @ turn @ np.linalg.inv(camera.matrix) for turn, _ in rig.eyes)
    skies = [
        cv2.warpPerspective(sky, warp, sky.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
        for warp in warps
    ]

    def view(instant: int, eye: int) -> tuple[np.ndarray, list[np.ndarray | None]]:
        (turn, shift), light = rig.eyes[eye], skies[eye].copy()
        lights = Light(turn @ sun[0], sun[1]), Light(turn @ fill[0], fill[1])
        poses = [
            Pose(
                turn @ each.rotations[instant], turn @ each.positions[instant] + shift, each.radius
            )
            for each in flights
        ]
        patches = [
            each.tracer(camera, pose, lights) for each, pose in zip(flights, poses, strict=True)
        ]
        for index in np.argsort([-np.linalg.norm(pose.position) for pose in poses]):
            if patch := patches[index]:
                light[patch.window] = patch.over(light[patch.window])
        return sensor.capture(light, rng), [patch.box if patch else None for patch in patches]

    for instant in range(len(flights[0].positions)):
        yield [view(instant, eye) for eye in range(len(_EYES))]


def _write_sequence(
    stage: Stage, rig: Rig, script: Script, seed: int, folder: Path, number: int
) -> None:
    rng, folder = np.random.default_rng([seed, number]), folder / f"{number:04d}"
    flights = [_random_flight(rng, stage, rig, script) for _ in range(script.bodies)]
    bodies: list[dict[str, Any]] = [
        {
            "name": CLASSES[each.tracer.body.label],
            "radius": each.radius,
            "positions": each.positions.tolist(),
            "rotations": each.rotations.tolist(),
            **{eye: [] for eye in _EYES},
        }
        for each in flights
    ]
    for instant, views in enumerate(film(rng, rig, flights, stage)):
        for eye, (frame, boxes) in zip(_EYES, views, strict=True):
            save_picture(folder / eye / f"{instant:06d}.png", frame)
            for body, box in zip(bodies, boxes, strict=True):
                body[eye].append(None if box is None else box.tolist())
    truth = {"times": script.times.tolist(), "bodies": bodies}
    (folder / "truth.json").write_bytes(msgspec.json.encode(truth))


def write_sequences(
    stage: Stage, rig: Rig, script: Script, count: int, seed: int, out: Path
) -> None:
    with new_folder(out) as folder:
        (folder / "cameras.yaml").write_text(rig.calibration())
        work = partial(_write_sequence, stage, rig, script, seed, folder)
        in_parallel(work, range(count), frames_each=2 * script.frames)
