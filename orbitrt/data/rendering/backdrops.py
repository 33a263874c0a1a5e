"""What lies behind the bodies: stars, the Moon, the Earth, or the user's own pictures."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering import earth
from orbitrt.data.rendering.chance import (
    Size,
    direction,
    fractal,
    log_uniform,
    pick,
    pixel_grid,
    ramp,
    tint,
)
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.frames import naming, read_image
from orbitrt.runtime.letterbox import with_channels


def stars(rng: Generator, size: Size, *, faint: bool = False) -> np.ndarray:
    """In display RGB. A `faint` sky has many weak stars, and no glow to outline a dark body."""
    density, flux_range = ((0.015, 0.2), (4e-4, 4e-3)) if faint else ((2e-4, 0.12), (0.001, 0.02))
    sky: np.ndarray = np.zeros((*size, 3), np.float32)
    count = int(size[0] * size[1] * pick(rng, (0, log_uniform(rng, *density)), (1, 7)))
    # Each magnitude has about three times the stars of the one before.
    flux = log_uniform(rng, *flux_range) * (1 + rng.pareto(rng.uniform(1.1, 2), count))
    colours = np.exp(rng.normal(0, rng.uniform(0, 0.3), (count, 1)) * (1, 0, -1))
    rows, columns = rng.integers(size, size=(count, 2)).T
    sky[rows, columns] = flux.clip(0, log_uniform(rng, 0.3, 6))[:, None] * colours
    sky = cv2.GaussianBlur(sky, (0, 0), rng.uniform(0.3, 0.7))
    if rng.random() < 0.4:  # planets and the brightest stars spread over several pixels
        bright = np.zeros_like(sky)
        for place in rng.integers(size, size=(rng.integers(1, 6), 2)):
            bright[tuple(place)] = tint(rng, spread=0.25) * log_uniform(rng, 0.7, 7)
        sky = sky + cv2.GaussianBlur(bright, (0, 0), rng.uniform(0.55, 1))
    if faint:
        return np.sqrt(sky)
    clouds = np.exp(rng.uniform(0, 0.7) * fractal(rng, size, 150, 0.6))[..., None]
    return np.sqrt(sky + clouds * tint(rng) * log_uniform(rng, 1e-6, 1.5e-3))


def with_moon(rng: Generator, sky: np.ndarray) -> np.ndarray:
    """It is not labelled. Unlike a sphere nearby, it is patchy and stays bright out to its edge."""
    size, radius = sky.shape[:2], log_uniform(rng, 5, 18)
    centre = rng.uniform(0, size[::-1]).tolist()
    x, y = ((axis - at) / radius for axis, at in zip(pixel_grid(size), centre, strict=True))
    z, sun = np.sqrt((1 - x**2 - y**2).clip(0)), direction(rng).tolist()
    lit = (x * sun[0] + y * sun[1] + z * (abs(sun[2]) - 0.15)).clip(0)
    maria = 0.65 + 0.35 * ramp(fractal(rng, size, 0.7 * radius), -0.2, 1.2)
    colour = tint(rng, pick(rng, ((1, 1, 1), (1, 0.85, 0.62))), 0.03) * rng.uniform(0.3, 1.1)
    disc = ramp(1 - np.hypot(x, y), 0, 1 / radius)
    return sky * (1 - disc) + disc * np.sqrt(lit / (lit + z + 0.05))[..., None] * maria * colour


def _cut_from(rng: Generator, path: Path, size: Size, camera: Camera) -> np.ndarray:
    image = read_image(path)
    with naming(path):
        image = with_channels(camera.develop(image), 3)
    zoom = min(np.divide(image.shape[:2], size)) * rng.uniform(0.3, 1)
    rows, columns = (max(int(side * zoom), 1) for side in size)
    y, x = rng.integers(np.subtract(image.shape[:2], (rows, columns)) + 1)
    cut = cv2.resize(image[y : y + rows, x : x + columns], size[::-1], interpolation=cv2.INTER_AREA)
    return cut[..., ::-1] / (255 if cut.dtype == np.uint8 else camera.white_level)


def backdrop(rng: Generator, size: Size, pictures: Sequence[Path], bit_depth: int) -> np.ndarray:
    """Linear RGB. Half of the backdrops come from `pictures`, if there are any."""
    if pictures and rng.random() < 0.5:
        shown = _cut_from(rng, pick(rng, pictures), size, Camera(bit_depth))
    else:
        view = pick(rng, ("sky", "limb", "ground"), (48, 25, 27))
        if view != "ground":
            shown = stars(rng, size)
            if rng.random() < (0.45 if view == "limb" else 0.14):
                shown = with_moon(rng, shown)
        if view != "sky":
            ground = pick(rng, (earth.by_day, earth.by_night), (7, 2))(rng, size)
            shown = ground if view == "ground" else earth.at_the_limb(rng, ground, shown)
    return np.square(shown.clip(0), dtype=np.float32)
