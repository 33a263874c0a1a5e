"""A body is triangles with finishes. Bodies come from built-in shapes or from mesh files."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import trimesh

from orbitrt.data.rendering.finishes import Finish
from orbitrt.errors import OrbitrtError, one_line

CLASSES = ("spacecraft", "debris")
SPACECRAFT, DEBRIS = range(2)
MESH_SUFFIXES = {".glb", ".gltf", ".obj", ".ply", ".stl"}
_TEXTURE_SIDE, _GAMMA = 256, 2.2

logging.getLogger("trimesh").setLevel(logging.ERROR)


@dataclass(frozen=True, eq=False)
class Part:
    triangles: np.ndarray
    """Triangle, corner, and x y z."""
    finish: Finish
    uv: np.ndarray | None = None

    @property
    def texture_coordinates(self) -> np.ndarray:
        """Its own, or else each triangle's place on the axis plane that it faces most."""
        if self.uv is not None:
            return self.uv
        facing = np.abs(trimesh.triangles.cross(self.triangles)).argmax(1)
        axes = (facing[:, None, None] + [1, 2]) % 3
        return 1.5 * np.take_along_axis(self.triangles, axes, 2)


@dataclass(frozen=True, eq=False)
class Body:
    parts: Sequence[Part]
    label: int

    @cached_property
    def triangles(self) -> np.ndarray:
        return np.concatenate([part.triangles for part in self.parts])

    def normalised(self) -> "Body":
        """Centred, and just inside the unit sphere."""
        points = self.triangles.reshape(-1, 3)
        centre = (points.min(0) + points.max(0)) / 2
        radius = np.linalg.norm(points - centre, axis=1).max()
        moved = [
            replace(part, triangles=((part.triangles - centre) / radius).astype(np.float32))
            for part in self.parts
        ]
        return Body(moved, self.label)


def _part(mesh: trimesh.Trimesh) -> Part:
    if not isinstance(mesh.visual, trimesh.visual.TextureVisuals):
        colour = (mesh.visual.main_color[:3] / 255) ** _GAMMA
        return Part(mesh.triangles, Finish(np.tile(colour, (2, 2, 1))))
    material = mesh.visual.material
    material = material.to_pbr() if hasattr(material, "to_pbr") else material
    colour = np.ones(3) if material.baseColorFactor is None else material.baseColorFactor[:3] / 255
    texture, uv = np.tile(colour, (2, 2, 1)), None
    if material.baseColorTexture is not None and mesh.visual.uv is not None:
        picture = material.baseColorTexture.convert("RGB").resize((_TEXTURE_SIDE,) * 2)
        texture = colour * (np.asarray(picture)[::-1] / 255) ** _GAMMA
        uv = mesh.visual.uv[mesh.faces]
    # A mirror in a black sky shows nothing, so no surface is a perfect one.
    metallic, roughness = material.metallicFactor or 0, material.roughnessFactor or 0.6
    return Part(mesh.triangles, Finish(texture, min(metallic, 0.7), max(roughness, 0.3)), uv)


def load_spacecraft(path: Path) -> Body:
    try:
        meshes = trimesh.load_scene(path, file_type=path.suffix[1:].lower()).dump()
        parts = [_part(mesh) for mesh in meshes if isinstance(mesh, trimesh.Trimesh) and mesh.area]
    except Exception as error:  # its many parsers raise whatever they meet
        raise OrbitrtError(f"{path}: not a readable mesh: {one_line(error)}") from error
    if not parts or not all(np.isfinite(part.triangles).all() for part in parts):
        raise OrbitrtError(f"{path}: it holds no surface")
    return Body(parts, SPACECRAFT).normalised()
