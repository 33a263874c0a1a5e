"""The conditions of a still scene: the usual mix, or those that detectors find hardest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering import earth
from orbitrt.data.rendering.backdrops import backdrop, stars, with_moon
from orbitrt.data.rendering.chance import Size, direction, log_uniform, pick, tint
from orbitrt.data.rendering.sensor import Sensor
from orbitrt.data.rendering.tracer import Light, Lights
from orbitrt.data.samples import SMALL_SIDE

SMALL = (4.0, float(SMALL_SIDE))
_EARTHSHINE, _SUNLIGHT = 0.01, (1, 0.96, 0.88)


@dataclass(frozen=True)
class Stage:
    """What the scenes of one dataset share."""

    size: Size
    meshes: Sequence[Path] = ()
    backgrounds: Sequence[Path] = ()
    sides: tuple[float, float] | None = None
    """The least and the most for each box's longer side in pixels, in place of the usual mix."""
    extra: int = 0
    """The most bodies to add to a frame that is not empty."""
    hard: bool = False
    bit_depth: int = 8
    """Of the backgrounds that are 16-bit files."""


@dataclass(frozen=True, eq=False)
class Setting:
    backdrop: np.ndarray
    lights: Lights
    sensor: Sensor
    sides: Sequence[float]
    """The longer side of each body's box, largest first."""
    least_contrast: float = 0.07
    """The share of white by which some of a body must differ from what is behind it."""


def _company(rng: Generator, stage: Stage, count: int, medium_share: float) -> list[float]:
    small, medium = stage.sides or SMALL, (SMALL[1], max(0.45 * min(stage.size), SMALL[1]))
    medium_share = 0 if stage.sides else medium_share
    ranges = [medium if rng.random() < medium_share else small for _ in range(count)]
    # Even in the square root, so that the smallest sizes are common but not most.
    return [rng.uniform(*np.sqrt(each)) ** 2 for each in ranges]


def _mix(rng: Generator, stage: Stage, over_earth: bool) -> list[float]:
    scene = pick(rng, ("empty", "approach", "group", "swarm"), (7, 65, 22, 6))
    if scene == "empty":
        return []
    if scene == "approach" and not stage.sides:
        # Over the Earth the far ones are the hard ones; in the dark, the near and half lit.
        return [min(stage.size) * (0.08 + rng.beta(*((1, 2.8) if over_earth else (1.35, 1.4))))]
    group, swarm = int(rng.integers(1, 6)), int(rng.integers(6, 23))
    count = {"approach": 1, "group": group, "swarm": swarm}[scene]
    return _company(rng, stage, count, 0.3 if scene == "group" else 0.04)


def usual_sides(rng: Generator, stage: Stage, over_earth: bool) -> list[float]:
    sides = _mix(rng, stage, over_earth)
    if sides and stage.extra:
        sides += _company(rng, stage, int(rng.integers(stage.extra + 1)), 0.3)
    return sorted(sides, reverse=True)


def _lights(rng: Generator, behind: np.ndarray) -> Lights:
    """The sun, and a weak light from the camera's side that stands for the Earth's."""
    sun, earthshine = direction(rng), float(behind.mean())
    if sun[2] > 0.3 and rng.random() < 0.3:  # against the sun little shows: make that rarer
        sun = -sun
    strength = log_uniform(rng, 0.7, 12) if earthshine > _EARTHSHINE else log_uniform(rng, 0.12, 6)
    fill = log_uniform(rng, 0.0001, 0.06) + earthshine * log_uniform(rng, 0.003, 0.7)
    return (
        Light(sun, tint(rng, _SUNLIGHT, 0.08) * strength),
        Light(direction(rng) - (0, 0, 1.3), tint(rng) * fill),
    )


def _usual(rng: Generator, stage: Stage) -> Setting:
    behind = backdrop(rng, stage.size, stage.backgrounds, stage.bit_depth)
    lights, sensor = _lights(rng, behind), Sensor.random(rng, stage.size)
    return Setting(behind, lights, sensor, usual_sides(rng, stage, behind.mean() > _EARTHSHINE))


def _barely_lit(rng: Generator, stage: Stage) -> Setting:
    """A near body of which only edges and glints show, and the stars that it hides."""
    sun = direction(rng) + np.array([0, 0, rng.uniform(0, 0.8)])
    lights = (
        Light(sun, tint(rng, _SUNLIGHT, 0.08) * log_uniform(rng, 0.04, 4)),
        Light(direction(rng) - (0, 0, 0.8), tint(rng, _SUNLIGHT) * log_uniform(rng, 1e-4, 6e-3)),
    )
    sensor = Sensor(
        blur=rng.uniform(0.15, 0.45),
        bloom=log_uniform(rng, 0.03, 0.6),
        gamma=rng.uniform(1.7, 2.1),
        black_level=rng.uniform(0.02, 0.22),
        noise=log_uniform(rng, 0.003, 0.016),
    )
    sides = [min(stage.size) * (0.06 + rng.beta(1.5, 1.15))]
    return Setting(stars(rng, stage.size, faint=True) ** 2, lights, sensor, sides, 0.02)


def _among_lookalikes(rng: Generator, stage: Stage) -> Setting:
    """A far body in a frame with the Moon, city lights or broken cloud."""
    sky = with_moon(rng, stars(rng, stage.size, faint=True) * rng.uniform(0, 1))
    ground = pick(rng, (earth.by_day, earth.by_night), (3, 2))(rng, stage.size)
    shown = pick(rng, (sky, earth.at_the_limb(rng, ground, sky), ground), (1, 2, 2))
    behind = np.square(shown.clip(0), dtype=np.float32)
    sun, fill = _lights(rng, behind)
    lights = replace(sun, colour=tint(rng, spread=0.04) * log_uniform(rng, 1.5, 12)), fill
    sides = [min(stage.size) * log_uniform(rng, 0.07, 0.5)]
    return Setting(behind, lights, Sensor.random(rng, stage.size), sides)


def random_setting(rng: Generator, stage: Stage) -> Setting:
    if not stage.hard:
        return _usual(rng, stage)
    setting = pick(rng, (_barely_lit, _among_lookalikes), (2, 1))(rng, stage)
    if stage.sides or stage.extra:  # a small body needs more contrast to show than a near one
        sides = usual_sides(rng, stage, setting.backdrop.mean() > _EARTHSHINE)
        return replace(setting, sides=sides, least_contrast=0.15)
    return setting
