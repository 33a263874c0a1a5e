"""Random still scenes: which bodies, where, and in what light."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering.backdrops import backdrop
from orbitrt.data.rendering.bodies import load_spacecraft
from orbitrt.data.rendering.chance import Size, attitude, direction, log_uniform, pick, tint
from orbitrt.data.rendering.debris import debris
from orbitrt.data.rendering.geometry import Pinhole, Pose, bounds
from orbitrt.data.rendering.sensor import Sensor
from orbitrt.data.rendering.spacecraft import spacecraft
from orbitrt.data.rendering.tracer import Light, Lights, Patch, Tracer
from orbitrt.data.samples import Labels
from orbitrt.runtime.boxes import area, share_inside

SMALL = (4.0, 32.0)
_SHARE_FROM_FILES, _EARTHSHINE = 0.45, 0.01
_MOST_OVERLAP, _LEAST_IN_FRAME, _TRIES = 0.1, 0.3, 6
# A body is seen if this many pixels, and this share of its box, change by this much of white.
_SEEN_PIXELS, _SEEN_SHARE, _SEEN_CONTRAST = 3, 0.002, 0.07


@dataclass(frozen=True)
class Stage:
    """What the scenes of one dataset share."""

    size: Size
    meshes: Sequence[Path] = ()
    backgrounds: Sequence[Path] = ()
    sides: tuple[float, float] | None = None
    """The least and the most for each box's longer side in pixels, in place of the usual mix."""


@lru_cache(64)
def _from_file(path: Path) -> Tracer:
    return Tracer(load_spacecraft(path))


def random_spacecraft(rng: Generator, stage: Stage) -> Tracer:
    if stage.meshes and rng.random() < _SHARE_FROM_FILES:
        return _from_file(pick(rng, stage.meshes))
    return Tracer(spacecraft(rng))


def _sides(rng: Generator, stage: Stage, over_earth: bool) -> list[float]:
    """The longer side of each body's box, largest first."""
    small, side = stage.sides or SMALL, min(stage.size)
    scene = pick(rng, ("empty", "approach", "group", "swarm"), (7, 65, 22, 6))
    if scene == "empty":
        return []
    if scene == "approach" and not stage.sides:
        # Over the Earth the far ones are the hard ones; in the dark, the near and half lit.
        return [side * (0.08 + rng.beta(*((1, 2.8) if over_earth else (1.35, 1.4))))]
    group, swarm = int(rng.integers(1, 6)), int(rng.integers(6, 23))
    count = {"approach": 1, "group": group, "swarm": swarm}[scene]
    medium = (SMALL[1], max(0.45 * side, SMALL[1]))
    medium_share = 0 if stage.sides else 0.3 if scene == "group" else 0.04
    ranges = [medium if rng.random() < medium_share else small for _ in range(count)]
    # Even in the square root, so that the smallest sizes are common but not most.
    return sorted((rng.uniform(*np.sqrt(each)) ** 2 for each in ranges), reverse=True)


def _cast(rng: Generator, stage: Stage, side: float) -> Tracer:
    if rng.random() < (0.65 if side < SMALL[1] else 0.2 if side < 3 * SMALL[1] else 0.04):
        return Tracer(debris(rng))
    return random_spacecraft(rng, stage)


def _place(
    rng: Generator, camera: Pinhole, tracer: Tracer, side: float, taken: np.ndarray
) -> Pose | None:
    """Mostly in the frame, and clear of the others, so that no labelled body is hidden."""
    frame, rotation = np.append([0, 0], camera.extent), attitude(rng)
    for _ in range(_TRIES):
        margin = np.minimum(rng.uniform(0, 0.6) * side, 0.45 * camera.extent)
        ray = camera.ray(rng.uniform(margin, camera.extent - margin))
        depth = 2 * camera.focal / side
        for _ in range(2):
            box = bounds(
                camera.project(tracer.body.triangles, Pose(rotation, ray * max(depth, 1.3)))
            )
            depth = max(depth, 1.3) * max(box[2:] - box[:2]) / side
        overlap = np.maximum(share_inside(box, taken), share_inside(taken, box)).max(initial=0)
        if overlap <= _MOST_OVERLAP and share_inside(box, frame) >= _LEAST_IN_FRAME:
            return Pose(rotation, ray * max(depth, 1.3))
    return None


def _lights(rng: Generator, behind: np.ndarray) -> Lights:
    """The sun, and a weak light from the camera's side that stands for the Earth's."""
    sun, earthshine = direction(rng), float(behind.mean())
    if sun[2] > 0.3 and rng.random() < 0.3:  # against the sun little shows: make that rarer
        sun = -sun
    strength = log_uniform(rng, 0.7, 12) if earthshine > _EARTHSHINE else log_uniform(rng, 0.12, 6)
    fill = log_uniform(rng, 0.0001, 0.06) + earthshine * log_uniform(rng, 0.003, 0.7)
    return (
        Light(sun, tint(rng, (1, 0.96, 0.88), 0.08) * strength),
        Light(direction(rng) - (0, 0, 1.3), tint(rng) * fill),
    )


def _seen(patch: Patch, frame: np.ndarray, sensor: Sensor) -> Patch | None:
    """The body as it is, or as a lighter one, if anything of it would show."""
    needed = max(_SEEN_PIXELS, _SEEN_SHARE * area(patch.box))
    glare = 0 if sensor.glare is None else sensor.glare[patch.window]
    behind = cv2.medianBlur(frame[patch.window], 5)  # hiding a few stars is not showing
    before = np.sqrt((behind + glare).clip(0, 1))
    for gain in (1, 3, 9):
        lighter = replace(patch, light=patch.light * gain)
        change = np.abs(np.sqrt((lighter.over(behind) + glare).clip(0, 1)) - before).max(2)
        if (change > _SEEN_CONTRAST + 2 * sensor.noise).sum() >= needed:
            return lighter
    return None


def render_scene(rng: Generator, stage: Stage) -> tuple[np.ndarray, Labels]:
    """A BGR frame and its boxes, in pixels."""
    diagonal = math.tan(math.radians(rng.uniform(6, 32)))
    across = 2 * math.degrees(math.atan(diagonal * stage.size[1] / math.hypot(*stage.size)))
    camera, frame = Pinhole(*stage.size, across), backdrop(rng, stage.size, stage.backgrounds)
    lights, sensor = _lights(rng, frame), Sensor.random(rng, stage.size)
    rows: list[list[float]] = []
    for side in _sides(rng, stage, frame.mean() > _EARTHSHINE):
        tracer = _cast(rng, stage, side)
        pose = _place(rng, camera, tracer, side, Labels.from_rows(rows).xyxy)
        patch = pose and tracer(camera, pose, lights)
        if patch and (patch := _seen(patch, frame, sensor)):
            frame[patch.window] = patch.over(frame[patch.window])
            rows.append([*patch.box, tracer.body.label, 0])
    return sensor.capture(frame, rng), Labels.from_rows(rows)
