"""`orbitrt render --stereo`: sequences from a calibrated pair of cameras, with the true paths."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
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
from orbitrt.data.rendering.tracer import Light, Patch, Tracer
from orbitrt.errors import OrbitrtError

Shape = Literal["sphere", "debris", "spacecraft"]
_EYES = ("left", "right")
_TRIES, _BLUR_REACH = 1000, 3


@dataclass(frozen=True)
class Rig:
    """Two equal cameras, in metres and degrees. The world's frame is the left camera's."""

    camera: Pinhole
    baseline: float = 0.5
    convergence: float = 0.0
    """The angle between the optical axes. Each camera turns inwards by half of it."""

    @cached_property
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
    radius = script.diameter / 2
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
    return tumbling(rng, stage, script, np.linspace(ends[0], ends[1], script.frames))


def tumbling(rng: Generator, stage: Stage, script: Script, positions: np.ndarray) -> Flight:
    """A random body on this path."""
    if script.shape == "spacecraft":
        tracer = random_spacecraft(rng, stage)
    else:
        tracer = Tracer((debris.sphere if script.shape == "sphere" else debris.debris)(rng))
    spin = Rotation.from_rotvec(np.outer(script.times, direction(rng) * rng.uniform(0, 1.5)))
    return Flight(tracer, script.diameter / 2, positions, spin.as_matrix() @ attitude(rng))


def _compose(sensor: Sensor, sky: np.ndarray, shown: np.ndarray, patches: list[Patch]) -> None:
    """Expose only the part of the frame that holds the bodies, which are given farthest first."""
    boxes = np.array([patch.box for patch in patches])
    x1, y1 = (boxes[:, :2].min(0).astype(int) - _BLUR_REACH * 2).clip(0)
    x2, y2 = np.ceil(boxes[:, 2:].max(0)).astype(int) + _BLUR_REACH * 2
    light = sky[y1:y2, x1:x2].copy()
    for patch in patches:
        rows, columns = patch.window
        window = np.s_[rows.start - y1 : rows.stop - y1, columns.start - x1 : columns.stop - x1]
        light[window] = patch.over(light[window])
    # The blur is wrong at the part's own edges, so those keep the sky.
    top, left = min(y1, _BLUR_REACH), min(x1, _BLUR_REACH)
    part = shown[y1 + top : y2 - _BLUR_REACH, x1 + left : x2 - _BLUR_REACH]
    part[:] = sensor.expose(light)[top : top + part.shape[0], left : left + part.shape[1]]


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
    exposed = [sensor.expose(each) for each in skies]
    # To draw each frame's noise anew would take as long as the rest, so it is cut from one run.
    normals = rng.standard_normal(2 * sky.size, np.float32)

    def view(instant: int, eye: int) -> tuple[np.ndarray, list[np.ndarray | None]]:
        (turn, shift), shown = rig.eyes[eye], exposed[eye].copy()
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
        order = np.argsort([-np.linalg.norm(pose.position) for pose in poses])
        if seen := [patch for index in order if (patch := patches[index])]:
            _compose(sensor, skies[eye], shown, seen)
        noise = normals[rng.integers(sky.size) :][: sky.size].reshape(sky.shape)
        return sensor.read_out(shown, noise, rng), [p.box if p else None for p in patches]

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
