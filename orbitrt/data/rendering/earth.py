"""The Earth from orbit, painted from noise: by day, by night and at the limb. In display RGB."""

import cv2
import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering.chance import Size, fractal, log_uniform, pick, pixel_grid, ramp, tint

_LANDS = (0.66, 0.55, 0.43), (0.55, 0.38, 0.33), (0.24, 0.32, 0.22), (0.4, 0.4, 0.36), (0.8,) * 3
_SEAS = (0.05, 0.12, 0.27), (0.2, 0.42, 0.6), (0.2, 0.52, 0.56), (0.03, 0.05, 0.09)
_HAZE, _AIR, _DUSK = (0.55, 0.65, 0.8), (0.15, 0.35, 0.95), (1.0, 0.45, 0.15)
_AIRGLOW = 0.9, 0.85, 0.2
_LAMPS = (1.0, 0.3, 0.08), (1.0, 0.65, 0.25), (0.9, 0.9, 0.85)


def _mix(below: np.ndarray, above: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    return below + share * (above - below)


def _swirled(rng: Generator, size: Size, grain: float, roughness: float) -> np.ndarray:
    """Noise as wind and water leave it: stretched and bent."""
    (x, y), bend = pixel_grid(size), rng.uniform(0, 0.2) * min(grain, 120)
    angle, stretch = rng.uniform(0, np.pi), pick(rng, (1.0, rng.uniform(0.2, 1)))
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    u = (x * cos + y * sin) * stretch + bend * fractal(rng, size, 150, 0.35)
    v = y * cos - x * sin + bend * fractal(rng, size, 150, 0.35)
    field = fractal(rng, size, grain, roughness)
    return cv2.remap(field, u, v, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _relief(height: np.ndarray) -> np.ndarray:
    slope = cv2.Sobel(height, cv2.CV_32F, 1, 0)
    return (slope / (slope.std() + 1e-6))[..., None]


def _lines(rng: Generator, size: Size, count: int, length: float) -> np.ndarray:
    """Roads, runways and contrails: straight things that are not spacecraft."""
    canvas = np.zeros(size, np.uint8)
    for start in rng.uniform(0, size[::-1], (count, 2)):
        path = start + np.cumsum(rng.normal(0, length, 2) + rng.normal(0, length / 4, (4, 2)), 0)
        cv2.polylines(canvas, [path.astype(np.int32)], False, rng.uniform(60, 255), 1, cv2.LINE_AA)
    return canvas.astype(np.float32) / 255


def _fields(rng: Generator, size: Size, land: np.ndarray) -> np.ndarray:
    angle, side = rng.uniform(0, 90), log_uniform(rng, 3, 16)
    crops = np.ones((*size, 3), np.float32)
    for centre in rng.uniform(0, size[::-1], (int(size[0] * size[1] / side**2 / 8), 2)):
        plot = cv2.boxPoints((centre.tolist(), (side * rng.uniform(0.4, 2, 2)).tolist(), angle))
        cv2.fillConvexPoly(
            crops, plot.astype(np.int32), tint(rng, [rng.uniform(0.75, 1.5)] * 3).tolist()
        )
    return land * cv2.GaussianBlur(crops, (0, 0), 0.7)


def by_day(rng: Generator, size: Size) -> np.ndarray:
    height = _swirled(rng, size, log_uniform(rng, 40, 300), rng.uniform(0.5, 0.75))
    soil = _swirled(rng, size, log_uniform(rng, 15, 200), rng.uniform(0.55, 0.9))
    low, high = (tint(rng, pick(rng, _LANDS), 0.07) for _ in range(2))
    land = _mix(low, high, ramp(soil, rng.normal(), log_uniform(rng, 0.3, 4)))
    land = land * (1 + rng.uniform(0, 0.18) * _relief(height) + 0.05 * soil[..., None])
    if rng.random() < 0.2:
        land = _fields(rng, size, land)
    level, sea = rng.normal(-0.3, 1.6), tint(rng, pick(rng, _SEAS))
    sea = _mix(sea, tint(rng, _SEAS[2]), rng.uniform(0, 0.7) * ramp(height, level - 0.3, 0.8))
    ground = _mix(
        sea * (1 + rng.uniform(0, 0.08) * soil[..., None]), land, ramp(height, level, 0.06)
    )
    if rng.random() < 0.3:  # rivers
        ground = _mix(pick(rng, (sea, high)), ground, ramp(np.abs(height - level - 1), 0.04, 0.08))
    if rng.random() < 0.2:
        ground = ground + 0.25 * _lines(rng, size, int(rng.integers(1, 12)), 30)[..., None]
    for _ in range(pick(rng, (0, 1, 2), (2, 4, 3))):
        vapour = _swirled(rng, size, log_uniform(rng, 8, 250), rng.uniform(0.5, 0.85))
        vapour = vapour + rng.uniform(0, 1.2) * fractal(rng, size, 200, 0.3)
        cloud = ramp(vapour, rng.normal(0.4, 1), log_uniform(rng, 0.3, 5))
        shadow = np.roll(cloud, rng.integers(-4, 5, 2), (0, 1))
        white = rng.uniform(0.7, 1) * (1 + log_uniform(rng, 0.01, 0.16) * _relief(vapour))
        ground = _mix(ground * (1 - rng.uniform(0, 0.65) * shadow), white, cloud)
    if rng.random() < 0.4:  # a low sun: deep shadows, and light that fades across the frame
        daylight = ramp(fractal(rng, size, 400, 0.2), rng.normal(-1, 0.7), rng.uniform(2, 6))
        ground = (
            ground.clip(0) ** rng.uniform(1.2, 2.4) * tint(rng, (1, 0.95, 0.88), 0.05) * daylight
        )
        ground = ground + tint(rng, _HAZE) * rng.uniform(0, 0.2)
    else:
        ground = _mix(ground, tint(rng, _HAZE, 0.06), rng.uniform(0, 0.6))
    return ground * pick(rng, (rng.uniform(0.8, 1.2), log_uniform(rng, 0.15, 0.7)), (5, 1))


def by_night(rng: Generator, size: Size) -> np.ndarray:
    towns = _swirled(rng, size, log_uniform(rng, 25, 160), rng.uniform(0.55, 0.8))
    people = ramp(towns, rng.uniform(0.2, 2.0), rng.uniform(0.4, 2.5))
    lamps = 0.25 * np.exp(rng.uniform(0.5, 1.2) * fractal(rng, size, rng.uniform(3, 9), 1.1))
    lamps += _lines(rng, size, int(log_uniform(rng, 1, 300)), 14)
    moonlit = by_day(rng, size) * log_uniform(rng, 0.01, 0.35)
    return moonlit + people * lamps[..., None] * tint(rng, pick(rng, _LAMPS)) * rng.uniform(0.5, 2)


def at_the_limb(rng: Generator, ground: np.ndarray, sky: np.ndarray) -> np.ndarray:
    (x, y), side = pixel_grid(ground.shape[:2]), max(ground.shape)
    radius, angle = side * log_uniform(rng, 0.6, 12), rng.uniform(0, 2 * np.pi)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    x, y = x - x.mean(), y - y.mean()
    along, down = x * cos + y * sin, y * cos - x * sin + side * rng.uniform(-0.4, 0.35)
    depth = radius - np.hypot(along, radius - down)
    # The ground is seen ever more edge-on towards the horizon.
    rows = np.sqrt(depth.clip(0) * side) * rng.uniform(1, 2.5)
    ground = cv2.remap(ground, along + side / 2, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
    air, thickness = (
        tint(rng, pick(rng, (_AIR, _DUSK), (6, 1)), 0.15),
        side * log_uniform(rng, 0.005, 0.05),
    )
    glow = min(3 * float(ground.mean()), 1) * rng.uniform(0.5, 1.1)
    haze = np.exp(-depth.clip(0) / (2.5 * thickness))[..., None]
    ground = _mix(ground, glow * (0.5 + 0.5 * air), haze)
    halo = np.exp(depth.clip(None, 0) / thickness)[..., None]
    sky = _mix(sky, glow * _mix(air, 0.5 + 0.5 * air, halo**2), halo)
    if rng.random() < 0.25:
        band = np.exp(-np.square(depth / thickness + 2.5))[..., None]
        sky = sky + band * tint(rng, _AIRGLOW, 0.3) * log_uniform(rng, 0.05, 0.3)
    return _mix(sky, ground, ramp(depth, 0, 2))
