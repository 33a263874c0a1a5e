import json
import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from orbitrt.cli import options
from orbitrt.errors import FrameError

log = logging.getLogger(__name__)


def detect(
    bundle: options.Bundle,
    sources: Annotated[list[Path], Argument(metavar="SOURCE...", help="Images, folders, video.")],
    conf: options.Conf = 0.25,
    iou: options.Iou = 0.7,
    draw: Annotated[Path | None, Option(help="A folder for pictures with the boxes.")] = None,
    tile: options.Tile = False,
    bit_depth: options.BitDepth = None,
    pixel_format: options.PixelFormat = None,
    max_detections: Annotated[int, Option(help="More than this is reported as overflow.")] = 1024,
    variant: options.Variant = None,
    backend: options.Backend = "auto",
) -> None:
    """Print one JSON line of boxes for each frame. The status is 1 if any file was unusable."""
    from orbitrt.progress import track
    from orbitrt.runtime.detector import Detector
    from orbitrt.runtime.drawing import Album

    album = Album(draw) if draw else None
    failures = 0
    with Detector(
        bundle,
        conf,
        iou,
        max_detections=max_detections,
        tile=tile,
        bit_depth=bit_depth,
        pixel_format=pixel_format,
        variant=variant,
        backend=backend,
    ) as detector:
        results = detector.scan(*sources)
        for result in results if sys.stdout.isatty() else track(results, "detecting"):
            if isinstance(result, FrameError):
                log.error("%s", result)
                failures += 1
                continue
            frame, found = result
            line = {"source": str(frame.source), "frame": frame.index}
            line["detections"] = found.to_json(detector.names)
            if found.overflow:
                line["overflow"] = True
                log.warning("%s: too many boxes; the weakest were left out", frame.source)
            print(json.dumps(line), flush=True)
            if album:
                album.add(frame, found, detector.names, detector.camera)
    if failures:
        raise Exit(1)
