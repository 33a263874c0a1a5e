"""Where frames come from. Live sources give their newest frame, and files give every one."""

import re
from pathlib import Path
from typing import Protocol

from orbitrt.errors import OrbitrtError
from orbitrt.service.config import Sources
from orbitrt.service.memory import Shot
from orbitrt.service.sources.files import FileSource, FolderSource
from orbitrt.service.sources.live import CameraSource, RingSource
from orbitrt.service.telemetry import Telemetry


class Source(Protocol):
    is_live: bool

    async def next(self) -> Shot | None:
        """Waits through any outage. The shot lasts until the next call; None ends the source."""

    def close(self) -> None: ...


def open_source(name: str, settings: Sources, telemetry: Telemetry) -> Source:
    kind, _, rest = name.partition(":")
    if kind == "ring":
        return RingSource(name, Path(rest), settings, telemetry)
    if kind == "csi" and not re.fullmatch(r"\d+", rest):
        raise OrbitrtError(f"the source is {name!r}: give the sensor's number, as in csi:0")
    if kind in ("gst", "csi") or name.startswith(("/dev/video", "/dev/v4l/")):
        return CameraSource(name, settings, telemetry)
    if Path(name).is_dir():
        return FolderSource(Path(name), telemetry)
    if Path(name).is_file():
        return FileSource(Path(name), telemetry)
    raise OrbitrtError(
        f"the source {name!r} does not exist: give a video, a folder, /dev/video0, csi:0, "
        "gst:PIPELINE or ring:PATH"
    )
