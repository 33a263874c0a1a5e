"""`orbitrt track`: recorded frames with their real times, through the detector and a scene."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from orbitrt.errors import FrameError, OrbitrtError
from orbitrt.files import read_text
from orbitrt.runtime.detector import Detector
from orbitrt.runtime.frames import Frame, in_number_order, naming, read_ahead, read_sources
from orbitrt.tracking.following import detect_around
from orbitrt.tracking.scene import Record, Scene, shared_size
from orbitrt.tracking.tracker import Tracker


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


def track(
    detector: Detector,
    scene: Scene,
    sources: Sequence[Path],
    times: Iterator[float] | None,
    full_every: int = 1,
) -> Iterator[Record]:
    """A line for each frame or pair. With no `times`, a video's own are used."""
    followers = scene.tracker, Tracker()
    for number, (time, frames) in enumerate(_timed(sources, times)):
        found, is_full = [], number % full_every == 0
        for frame, follower in zip(frames, followers, strict=False):
            with naming(frame.source):
                pixels = frame.pixels
                found.append(
                    detector(pixels)
                    if is_full
                    else detect_around(detector, pixels, follower.expected(time))
                )
        if full_every > 1 and len(found) == 2:
            followers[1].update(found[1].xyxy, time)
        with naming(frames[0].source):
            size = shared_size(detector.camera, [frame.pixels for frame in frames])
            tracks = scene.update(time, size, *(each.xyxy for each in found))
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
