"""One body at a time through Mitsuba. Bodies shadow themselves, but not each other."""

from dataclasses import dataclass
from functools import cached_property, partial

import drjit
import mitsuba
import numpy as np

from orbitrt.data.rendering.bodies import Body, Part
from orbitrt.data.rendering.geometry import Pinhole, Pose, bounds_in_frame
from orbitrt.data.rendering.solids import pointing

# The one variant that needs neither a GPU nor LLVM. Frames are shared among processes instead.
mitsuba.set_variant("scalar_rgb")
mitsuba.set_log_level(mitsuba.LogLevel.Error)
drjit.set_thread_count(1)
# With one thread, a parallel load waits for ever.
_load = partial(mitsuba.load_dict, parallel=False)

_INTEGRATOR = _load({"type": "direct", "emitter_samples": 1, "bsdf_samples": 0})
_LAMP = {"type": "directional", "irradiance": {"type": "rgb", "value": [1, 1, 0.5]}}
_MITSUBA_AXES = np.diag([-1, -1, 1])
_SMALL_PATCH = 40**2
_NEAREST = 1.05


@dataclass(frozen=True, eq=False)
class Light:
    """A distant source, such as the sun."""

    towards: np.ndarray
    colour: np.ndarray
    """What a white wall that faces it would show."""


Lights = tuple[Light, Light]


@dataclass(frozen=True, eq=False)
class Patch:
    """A body's part of a frame. `box` comes from its geometry, so it holds the unlit parts too."""

    box: np.ndarray
    window: tuple[slice, slice]
    light: np.ndarray
    cover: np.ndarray

    def over(self, behind: np.ndarray) -> np.ndarray:
        return behind * (1 - self.cover) + self.light


def _transform(rotation: np.ndarray, position: np.ndarray) -> "mitsuba.ScalarTransform4f":
    return mitsuba.ScalarTransform4f(np.block([[rotation, position[:, None]], [np.zeros(3), 1]]))


def _mesh(part: Part) -> "mitsuba.Mesh":
    finish, corners = part.finish, 3 * len(part.triangles)
    texture = mitsuba.Bitmap(np.ascontiguousarray(finish.texture, np.float32))
    material = {
        "type": "principled",
        "base_color": {"type": "bitmap", "bitmap": texture, "raw": True},
        "metallic": float(finish.metallic),
        "roughness": float(finish.roughness),
    }
    mesh = mitsuba.Mesh(
        "part",
        faces=np.arange(corners, dtype=np.uint32).reshape(-1, 3),
        positions=part.triangles.astype(np.float32).reshape(-1, 3),
        texcoords=part.texture_coordinates.astype(np.float32).reshape(-1, 2),
        face_normals=True,
    )
    mesh.set_bsdf(_load({"type": "twosided", "both": material}))
    return mesh


class Tracer:
    """The body stays still, and the camera and lights move round it, so its scene is built once."""

    def __init__(self, body: Body) -> None:
        self.body = body

    @cached_property
    def _scene(self) -> tuple["mitsuba.Scene", list["mitsuba.SceneParameters"]]:
        parts = {f"part{index}": _mesh(part) for index, part in enumerate(self.body.parts)}
        lamps = {name: _load(_LAMP) for name in ("sun", "fill")}
        scene = _load({"type": "scene", **lamps, **parts}, optimize=False)
        return scene, [mitsuba.traverse(lamp) for lamp in lamps.values()]

    def __call__(self, camera: Pinhole, pose: Pose, lights: Lights) -> Patch | None:
        """None if the body is out of the frame, or reaches behind the camera."""
        if pose.position[2] < _NEAREST * pose.radius:
            return None
        box = bounds_in_frame(camera.project(self.body.triangles, pose), camera.extent)
        if box is None or (box[2:] <= box[:2]).any():
            return None
        (x1, y1), (x2, y2) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
        film = {
            "type": "hdrfilm",
            "pixel_format": "rgba",
            "rfilter": {"type": "box"},
            "width": camera.width,
            "height": camera.height,
            "crop_offset_x": int(x1),
            "crop_offset_y": int(y1),
            "crop_width": int(x2 - x1),
            "crop_height": int(y2 - y1),
        }
        # An even, stratified count gives each light exactly half, so that flat faces have no noise.
        samples = 16 if (x2 - x1) * (y2 - y1) < _SMALL_PATCH else 6
        to_body = pose.rotation.T
        eye = -to_body @ pose.position / pose.radius
        sensor = {
            "type": "perspective",
            "fov": float(camera.field_of_view),
            "far_clip": 1e7,
            "to_world": _transform(to_body @ _MITSUBA_AXES, eye),
            "film": film,
            "sampler": {"type": "multijitter", "sample_count": samples},
        }
        scene, lamps = self._scene
        for lamp, light in zip(lamps, lights, strict=True):
            lamp["to_world"] = _transform(pointing(-to_body @ light.towards), np.zeros(3))
            lamp["irradiance.value"] = (np.pi * light.colour).tolist()
            lamp.update()
        traced = mitsuba.render(scene, sensor=_load(sensor), integrator=_INTEGRATOR)
        return Patch(box, (slice(y1, y2), slice(x1, x2)), *np.split(np.array(traced), [3], 2))
