"""From the light of a scene to a camera's 8-bit frame: glare, blur, tone and noise."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from orbitrt.data.rendering.chance import Size, log_uniform, pick, pixel_grid, ramp, tint

_BRIGHTEST = 30


def _glare(rng: Generator, size: Size) -> np.ndarray:
    """The sun in or near the frame, its rays, and its ghosts across the centre."""
    (x, y), side, centre = pixel_grid(size), max(size), np.divide(size[::-1], 2)
    sun = centre * rng.uniform(-0.3, 2.3, 2)
    right, down = x - float(sun[0]), y - float(sun[1])
    rays = 1 + rng.uniform(0, 0.3) * np.cos(np.arctan2(down, right) * int(rng.integers(4, 14)))
    reach = np.hypot(right, down) / (side * log_uniform(rng, 0.04, 0.25) * rays)
    glare = (3 / (1 + reach**2) ** 2)[..., None] * tint(rng, spread=0.2)
    for along in rng.uniform(-1.2, 0.7, rng.integers(5)):
        ghost_x, ghost_y = (centre + along * (sun - centre)).tolist()
        radius = side * log_uniform(rng, 0.015, 0.15)
        disc = ramp(radius - np.hypot(x - ghost_x, y - ghost_y), 0, radius * rng.uniform(0.2, 1))
        glare += disc * tint(rng, spread=0.6) * log_uniform(rng, 0.003, 0.06)
    return glare


def _smear(rng: Generator) -> np.ndarray:
    kernel = np.zeros((7, 7), np.uint8)
    end = rng.integers(-2, 3, 2)
    cv2.line(kernel, (3 - end).tolist(), (3 + end).tolist(), 255, 1, cv2.LINE_AA)
    return kernel.astype(np.float32) / kernel.sum()


@dataclass(frozen=True, eq=False)
class Sensor:
    """Every blur is symmetric, so that no body moves from its box."""

    blur: float = 0.5
    bloom: float = 0.0
    gamma: float = 2.0
    black_level: float = 0.02
    noise: float = 0.005
    hot_pixels: int = 0
    mono: bool = False
    glare: np.ndarray | None = None
    smear: np.ndarray | None = None

    @classmethod
    def random(cls, rng: Generator, size: Size) -> "Sensor":
        return cls(
            blur=pick(rng, (rng.uniform(0.15, 0.5), rng.uniform(0.55, 1.3)), (6, 1)),
            bloom=pick(rng, (0, log_uniform(rng, 0.03, 0.4))),
            gamma=rng.uniform(1.7, 2.4),
            black_level=pick(rng, (0, rng.uniform(0, 0.2)), (2, 3)),
            noise=pick(
                rng, (log_uniform(rng, 0.001, 0.008), log_uniform(rng, 0.008, 0.04)), (3, 1)
            ),
            hot_pixels=pick(rng, (0, int(rng.integers(30))), (6, 1)),
            mono=rng.random() < 0.15,
            glare=_glare(rng, size) if rng.random() < 0.08 else None,
            smear=_smear(rng) if rng.random() < 0.05 else None,
        )

    def expose(self, light: np.ndarray) -> np.ndarray:
        """From linear RGB in which 1 is white, to what would be shown with no noise."""
        light = np.minimum(light, _BRIGHTEST)
        if self.bloom:
            light += self.bloom * cv2.GaussianBlur((light - 0.7).clip(0), (0, 0), 5)
        if self.glare is not None:
            light += self.glare
        if self.smear is not None:
            light = cv2.filter2D(light, -1, self.smear)
        light = cv2.GaussianBlur(light.clip(0, 2), (0, 0), self.blur)
        if self.mono:
            light = cv2.cvtColor(light, cv2.COLOR_RGB2GRAY)[..., None]
        return light.clip(0, 1) ** (1 / self.gamma) * (1 - self.black_level) + self.black_level

    def read_out(self, shown: np.ndarray, normals: np.ndarray, rng: Generator) -> np.ndarray:
        """BGR. `normals` is standard noise of the same shape."""
        noisy = shown + 0.7
        noisy *= self.noise
        noisy *= normals
        noisy += shown
        noisy[tuple(rng.integers(shown.shape[:2], size=(self.hot_pixels, 2)).T)] = 1
        frame = cv2.convertScaleAbs(noisy.clip(0, 1, out=noisy), alpha=255)
        return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR if self.mono else cv2.COLOR_RGB2BGR)

    def capture(self, light: np.ndarray, rng: Generator) -> np.ndarray:
        shown = self.expose(light)
        return self.read_out(shown, rng.standard_normal(shown.shape, np.float32), rng)
