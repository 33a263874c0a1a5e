"""One camera's tracks, or a stereo pair's objects in space and the conjunctions among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orbitrt.errors import FrameError
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import Detections
from orbitrt.tracking.calibration import StereoRig
from orbitrt.tracking.collisions import Approaches, approaches
from orbitrt.tracking.motion import WINDOW, Motion
from orbitrt.tracking.outlines import refine
from orbitrt.tracking.stereo import DETECTED_NOISE, REFINED_NOISE, Sightings, Stereo
from orbitrt.tracking.tracker import Tracker

RIG_ID = 0
Record = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Space:
    """The ranged objects, in the order of `sightings`, and the pairs of ids that come close."""

    sightings: Sightings
    ids: np.ndarray
    points: np.ndarray
    """How many positions each has had, up to five, since it last changed course."""
    positions: np.ndarray
    velocities: np.ndarray
    velocity_sigmas: np.ndarray
    window_velocities: np.ndarray
    screened_ids: np.ndarray
    approaches: Approaches


def _listed(values: np.ndarray, digits: int = 4) -> list[Any]:
    return np.where(np.isfinite(values), values.round(digits), None).tolist()  # type: ignore[call-overload]


@dataclass(frozen=True, eq=False)
class Tracks:
    """For each (left) box: its id, and its velocity in pixels a second."""

    ids: np.ndarray
    pixel_velocities: np.ndarray
    space: Space | None = None

    def annotate(self, left: list[Record], right: list[Record] | None = None) -> list[Record]:
        """Add the tracks to boxes that are in JSON's form, and return the conjunctions."""
        for box, number, speed in zip(
            left, self.ids.tolist(), _listed(self.pixel_velocities, 1), strict=True
        ):
            box |= {"track": number, "pixels_a_second": speed}
        if (space := self.space) is None:
            return []
        seen, near = space.sightings, space.approaches
        is_moving = np.isfinite(space.window_velocities[:, 0])
        columns = {
            "position": _listed(seen.positions),
            "position_sigma": _listed(np.sqrt(np.diagonal(seen.covariances, axis1=1, axis2=2))),
            "radius": _listed(seen.radii),
        }
        speeds = {
            "velocity": _listed(space.velocities),
            "velocity_sigma": _listed(space.velocity_sigmas),
            "window_velocity": _listed(space.window_velocities),
        }
        for row, (own, other) in enumerate(
            zip(seen.left.tolist(), seen.right.tolist(), strict=True)
        ):
            left[own] |= {
                k: v[row] for k, v in (columns | speeds if is_moving[row] else columns).items()
            }
            if right is not None:
                right[other]["track"] = left[own]["track"]
        pairs = np.sort(space.screened_ids[np.column_stack([near.first, near.second])]).tolist()
        figures = _listed(np.column_stack([near.closest, near.distance, near.contact]))
        keys = "closest_in_s", "distance", "contact_in_s"
        warnings = [
            {"tracks": pair, **dict(zip(keys, row, strict=True))}
            for pair, row in zip(pairs, figures, strict=True)
        ]
        return sorted(warnings, key=lambda warning: warning["closest_in_s"])


def shared_size(camera: Camera, frames: Sequence[np.ndarray]) -> tuple[int, int]:
    """The height and width of a frame, or of both of a pair."""
    layouts = [camera.layout_of(frame.shape, frame.dtype) for frame in frames]
    if len(sizes := {(each.height, each.width) for each in layouts}) > 1:
        raise FrameError("its partner has another size")
    return sizes.pop()


class Scene:
    """A conjunction is a pair whose surfaces come within `margin` metres in `horizon` seconds.

    With `spheres`, each frame's boxes are to go through `refined` first.
    """

    def __init__(
        self,
        rig: StereoRig | None = None,
        memory: float = 1.0,
        horizon: float = 10.0,
        margin: float = 0.1,
        full_every: int = 1,
        *,
        spheres: bool = False,
    ) -> None:
        self._trackers, self._motion = (Tracker(memory), Tracker(memory)), Motion()
        noise = REFINED_NOISE if spheres else DETECTED_NOISE
        self._rig, self._stereo = rig, Stereo(rig, noise) if rig else None
        self._horizon, self._margin, self.spheres = horizon, margin, spheres
        self._full_every, self._frames, self._last_class = full_every, 0, 0

    def expected(self, time: float, side: int) -> np.ndarray | None:
        """The boxes to look around in the next frame, or None if all of it is due."""
        return self._trackers[side].expected(time) if self._frames % self._full_every else None

    def refined(
        self, found: Detections, frame: np.ndarray, camera: Camera, time: float, side: int
    ) -> Detections:
        """A sphere that the detector missed, but whose limb shows on its track, scores 0."""
        if not self.spheres or self._rig is None:
            return found
        boxes = self._trackers[side].expected(time).astype(np.float32)
        kinds = np.full(len(boxes), self._last_class, found.classes.dtype)
        followed = Detections(boxes, np.zeros(len(boxes), np.float32), kinds)
        spheres = refine(found, followed, frame, camera, (self._rig.left, self._rig.right)[side])
        self._last_class = int(spheres.classes[0]) if len(spheres) else self._last_class
        return spheres

    def _screen(
        self,
        rig: StereoRig,
        ids: np.ndarray,
        states: np.ndarray,
        radii: np.ndarray,
        is_known: np.ndarray,
    ) -> tuple[np.ndarray, Approaches]:
        """Those with a full window, and the rig itself as a sphere through both cameras."""
        middle = (rig.left.centre + rig.right.centre) / 2
        near = approaches(
            np.concatenate([[middle], states[is_known, :3]]),
            np.concatenate([np.zeros((1, 3)), states[is_known, 3:]]),
            np.concatenate([[np.linalg.norm(middle - rig.left.centre)], radii[is_known]]),
            self._horizon,
            self._margin,
        )
        return np.concatenate([[RIG_ID], ids[is_known]]), near

    def update(
        self, time: float, size: tuple[int, int], left: np.ndarray, right: np.ndarray | None = None
    ) -> Tracks:
        """Take in the boxes of a frame, or of a pair, of this height and width."""
        rig, motion = self._rig, self._motion
        if rig and rig.size not in (None, size):
            raise FrameError(
                f"the frame's height and width are {size}, and the calibration's {rig.size}"
            )
        ids, speeds = self._trackers[0].update(left, time)
        self._frames += 1
        if right is not None and (self._full_every > 1 or self.spheres):
            self._trackers[1].update(right, time)
        if rig is None or self._stereo is None or right is None:
            return Tracks(ids, speeds)
        motion.advance(self._trackers[0].ids, time)
        expected = np.concatenate([motion.filters.positions, np.full((1, 3), np.nan)])[
            motion.rows_of(ids)
        ]
        seen = self._stereo.locate(left, right, size, expected)
        rows = motion.observe(ids[seen.left], seen.positions, seen.covariances)
        sigmas = np.sqrt(np.diagonal(motion.filters.covariances, axis1=1, axis2=2)[rows, 3:])
        points, states = motion.points(rows), motion.filters.states[rows]
        screened = self._screen(rig, ids[seen.left], states, seen.radii, points == WINDOW)
        space = Space(
            seen,
            ids[seen.left],
            points,
            states[:, :3],
            states[:, 3:],
            sigmas,
            motion.window_velocities(rows),
            *screened,
        )
        return Tracks(ids, speeds, space)
