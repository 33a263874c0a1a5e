"""The pinhole camera, in OpenCV's axes: x right, y down, z ahead. Pixels count from their edges."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Pose:
    """A body's place in the camera's frame."""

    rotation: np.ndarray
    position: np.ndarray
    radius: float = 1.0


@dataclass(frozen=True)
class Pinhole:
    height: int
    width: int
    field_of_view: float
    """Across the width, in degrees."""

    @property
    def focal(self) -> float:
        return self.width / 2 / math.tan(math.radians(self.field_of_view) / 2)

    @property
    def extent(self) -> np.ndarray:
        return np.array([self.width, self.height])

    @property
    def matrix(self) -> np.ndarray:
        """OpenCV's, which counts from pixel centres."""
        x, y = (self.extent - 1) / 2
        return np.array([[self.focal, 0, x], [0, self.focal, y], [0, 0, 1]])

    def ray(self, pixel: np.ndarray) -> np.ndarray:
        """The point at depth 1 that is seen there."""
        return np.append((pixel - self.extent / 2) / self.focal, 1)

    def project(self, triangles: np.ndarray, pose: Pose) -> np.ndarray:
        """Coordinate (x or y), triangle, corner."""
        points = pose.radius * pose.rotation @ triangles.reshape(-1, 3).T + pose.position[:, None]
        pixels = self.focal * points[:2] / points[2] + self.extent[:, None] / 2
        return pixels.reshape(2, -1, 3)


def bounds(pixels: np.ndarray) -> np.ndarray:
    flat = pixels.reshape(2, -1)
    return np.concatenate([flat.min(1), flat.max(1)])


def bounds_in_frame(pixels: np.ndarray, extent: np.ndarray) -> np.ndarray | None:
    """The box of what a frame shows of these triangles: often less than their box, clipped."""
    box = bounds(pixels)
    if (box[:2] >= 0).all() and (box[2:] <= extent).all():
        return box
    ends = np.roll(pixels, 1, 2)
    edges, points = ends - pixels, [pixels.reshape(2, -1)]
    for axis in (0, 1):
        for border in (0, extent[axis]):
            crosses = (pixels[axis] < border) != (ends[axis] < border)
            start, edge = pixels[:, crosses], edges[:, crosses]
            points.append(start + edge * (border - start[axis]) / edge[axis])
            points[-1][axis] = border
    for x, y in extent * [(0, 0), (0, 1), (1, 0), (1, 1)]:
        if box[0] < x < box[2] and box[1] < y < box[3]:
            sides = edges[0] * (y - pixels[1]) - edges[1] * (x - pixels[0])
            if (np.abs(np.sign(sides).sum(1)) == 3).any():
                points.append(np.array([[x], [y]]))
    every = np.concatenate(points, 1)
    inside = every[:, ((every >= 0) & (every <= extent[:, None])).all(0)]
    return bounds(inside) if inside.size else None
