"""Random still scenes: which bodies, and where."""

import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering.bodies import load_spacecraft
from orbitrt.data.rendering.chance import attitude, pick
from orbitrt.data.rendering.debris import debris
from orbitrt.data.rendering.geometry import Pinhole, Pose, bounds
from orbitrt.data.rendering.settings import SMALL, Setting, Stage, random_setting
from orbitrt.data.rendering.spacecraft import spacecraft
from orbitrt.data.rendering.tracer import Patch, Tracer
from orbitrt.data.samples import Labels
from orbitrt.runtime.boxes import area, share_inside

_SHARE_FROM_FILES = 0.45
_MOST_OVERLAP, _LEAST_IN_FRAME, _TRIES = 0.1, 0.3, 6
# A body is seen if this many pixels, and this share of its box, stand out.
_SEEN_PIXELS, _SEEN_SHARE = 3, 0.002


@lru_cache(64)
def _from_file(path: Path) -> Tracer:
    return Tracer(load_spacecraft(path))


def random_spacecraft(rng: Generator, stage: Stage) -> Tracer:
    if stage.meshes and rng.random() < _SHARE_FROM_FILES:
        return _from_file(pick(rng, stage.meshes))
    return Tracer(spacecraft(rng))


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


def _seen(patch: Patch, setting: Setting) -> Patch | None:
    """The body as it is, or as a lighter one, if anything of it would show."""
    frame, sensor = setting.backdrop, setting.sensor
    needed = max(_SEEN_PIXELS, _SEEN_SHARE * area(patch.box))
    glare = 0 if sensor.glare is None else sensor.glare[patch.window]
    behind = cv2.medianBlur(frame[patch.window], 5)  # hiding a few stars is not showing
    before = np.sqrt((behind + glare).clip(0, 1))
    for gain in (1, 3, 9):
        lighter = replace(patch, light=patch.light * gain)
        change = np.abs(np.sqrt((lighter.over(behind) + glare).clip(0, 1)) - before).max(2)
        if (change > setting.least_contrast + 2 * sensor.noise).sum() >= needed:
            return lighter
    return None


def render_scene(rng: Generator, stage: Stage) -> tuple[np.ndarray, Labels]:
    """A BGR frame and its boxes, in pixels."""
    diagonal = math.tan(math.radians(rng.uniform(6, 32)))
    across = 2 * math.degrees(math.atan(diagonal * stage.size[1] / math.hypot(*stage.size)))
    camera, setting = Pinhole(*stage.size, across), random_setting(rng, stage)
    frame = setting.backdrop
    rows: list[list[float]] = []
    for side in setting.sides:
        tracer = _cast(rng, stage, side)
        pose = _place(rng, camera, tracer, side, Labels.from_rows(rows).xyxy)
        patch = pose and tracer(camera, pose, setting.lights)
        if patch and (patch := _seen(patch, setting)):
            frame[patch.window] = patch.over(frame[patch.window])
            rows.append([*patch.box, tracer.body.label, 0])
    return setting.sensor.capture(frame, rng), Labels.from_rows(rows)
