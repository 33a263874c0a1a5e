"""`orbitrt track`: recorded frames with their real times, through the detector and a scene."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from orbitrt.errors import FrameError, OrbitrtError
from orbitrt.files import read_text
from orbitrt.runtime.detections import Detections
from orbitrt.runtime.detector import Detector
from orbitrt.runtime.frames import Frame, in_number_order, naming, read_ahead, read_sources
from orbitrt.tracking.following import detect_around
from orbitrt.tracking.scene import Record, Scene, Tracks, shared_size


def read_times(path: Path) -> list[float]:
    times: list[float] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            try:
                times.append(float(line))
            except ValueError:
                times.append(math.nan)
            if not math.isfinite(times[-1]) or (len(times) > 1 and times[-1] <= times[-2]):
                raise OrbitrtError(
                    f"{path}, line {number}: give one time in seconds, after the last"
                )
    return times


def _frames(source: Path) -> Iterator[Frame]:
    """A frame left out would shift every later one's time and partner, so it ends the run."""
    for frame in read_ahead(read_sources(in_number_order(source))):
        if isinstance(frame, FrameError):
            raise frame
        yield frame


def _timed(
    sources: Sequence[Path], times: Iterator[float] | None
) -> Iterator[tuple[float, Sequence[Frame]]]:
    for frames in itertools.zip_longest(*map(_frames, sources)):
        if None in frames:
            raise OrbitrtError(
                f"{sources[frames.index(None)]}: it has fewer frames than its partner"
            )
        time = frames[0].seconds if times is None else next(times, None)
        if time is None:
            raise OrbitrtError(
                f"{frames[0].source}: it has no time: give --fps, or a line in --times"
            )
        yield time, frames


def observe(
    detector: Detector, scene: Scene, time: float, frames: Sequence[np.ndarray]
) -> tuple[list[Detections], Tracks]:
    """One frame or pair, from pixels to tracks."""
    size, found = shared_size(detector.camera, frames), []
    for side, frame in enumerate(frames):
        boxes = detect_around(detector, frame, scene.expected(time, side))
        found.append(scene.refined(boxes, frame, detector.camera, time, side))
    return found, scene.update(time, size, *(each.xyxy for each in found))


def track(
    detector: Detector, scene: Scene, sources: Sequence[Path], times: Iterator[float] | None
) -> Iterator[Record]:
    """A line for each frame or pair. With no `times`, a video's own are used."""
    for time, frames in _timed(sources, times):
        with naming(frames[0].source):
            found, tracks = observe(detector, scene, time, [frame.pixels for frame in frames])
        boxes = [each.to_json(detector.names) for each in found]
        conjunctions = tracks.annotate(*boxes)
        line: Record = {
            "source": str(frames[0].source),
            "frame": frames[0].index,
            "time": round(time, 6),
        }
        line["detections"] = boxes[0]
        if len(boxes) == 2:
            line |= {"right": boxes[1], "conjunctions": conjunctions}
        yield line | ({"overflow": True} if any(each.overflow for each in found) else {})
