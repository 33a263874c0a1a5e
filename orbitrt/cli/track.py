import itertools
import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orbitrt.cli import options
from orbitrt.errors import OrbitrtError


def track(
    bundle: options.Bundle,
    source: Annotated[Path, Argument(help="A video, or a folder of frames; the left, in stereo.")],
    right: Annotated[Path | None, Argument(help="The right camera's.")] = None,
    cameras: Annotated[
        list[Path] | None, Option(help="OpenCV's stereo calibration, or ROS's left and then right.")
    ] = None,
    fps: Annotated[
        float | None, Option(min=1e-6, help="For frames with no times of their own.")
    ] = None,
    times: Annotated[Path | None, Option(help="Or a file with each frame's, in seconds.")] = None,
    full_every: Annotated[int, Option(min=1, help="Between these, detect only near tracks.")] = 1,
    spheres: Annotated[
        bool, Option("--spheres", help="Stereo: keep only spheres, and refine their boxes.")
    ] = False,
    memory: Annotated[float, Option(min=0, help="Seconds that a track outlives its misses.")] = 1.0,
    horizon: Annotated[float, Option(min=0, help="Seconds to look ahead for conjunctions.")] = 10.0,
    margin: Annotated[
        float, Option(min=0, help="Metres between surfaces that count as one.")
    ] = 0.1,
    conf: options.Conf = 0.25,
    iou: options.Iou = 0.7,
    tile: options.Tile = False,
    bit_depth: options.BitDepth = None,
    pixel_format: options.PixelFormat = None,
    variant: options.Variant = None,
    backend: options.Backend = "auto",
) -> None:
    """Print each frame's boxes with their ids; in stereo, also positions and conjunctions."""
    if bool(right) != bool(cameras):
        raise OrbitrtError("stereo needs both a right source and --cameras")
    if spheres and not cameras:
        raise OrbitrtError("--spheres is for stereo: give a right source and --cameras")
    if fps and times:
        raise OrbitrtError("give one of --fps and --times")
    from orbitrt.runtime.detector import Detector
    from orbitrt.tracking import recordings
    from orbitrt.tracking.calibration import load_rig
    from orbitrt.tracking.scene import Scene

    rig = load_rig(cameras) if cameras else None
    scene = Scene(rig, memory, horizon, margin, full_every, spheres=spheres)
    clock = iter(recordings.read_times(times)) if times else None
    clock = (number / fps for number in itertools.count()) if fps else clock
    with Detector(
        bundle,
        conf,
        iou,
        tile=tile or full_every > 1,  # or an object would be found at two scales
        bit_depth=bit_depth,
        pixel_format=pixel_format,
        variant=variant,
        backend=backend,
    ) as detector:
        sources = [source, right] if right else [source]
        for line in recordings.track(detector, scene, sources, clock):
            print(json.dumps(line), flush=True)
