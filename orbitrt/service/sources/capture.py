"""A camera's process: frames into a ring until anything goes wrong, and then the reason."""

import os
import sys
import time
from collections.abc import Iterator

import cv2
import msgspec
import numpy as np

from orbitrt.errors import OrbitrtError, SourceError, one_line
from orbitrt.runtime.camera import check_size
from orbitrt.service.child import die_with_parent
from orbitrt.service.config import Sources
from orbitrt.service.ring import Writer
from orbitrt.service.sources import gstreamer

# OpenCV would cut these to 8 bits, or demosaic them by a rule of its own.
_RAW_FOURCCS = {
    **dict.fromkeys(("GREY", "BA81", "GBRG", "GRBG", "RGGB"), "|u1"),
    **dict.fromkeys(("Y10 ", "Y12 ", "Y14 ", "Y16 ", "BYR2", "GB16", "GR16", "RG16"), "<u2"),
    **dict.fromkeys(("BG10", "GB10", "BA10", "RG10", "BG12", "GB12", "BA12", "RG12"), "<u2"),
}
_OLDEST_DRIVER_STAMP_NS = 10**10


def _as_sent(camera: cv2.VideoCapture, buffer: np.ndarray, dtype: str) -> np.ndarray:
    height = int(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
    width = int(camera.get(cv2.CAP_PROP_FRAME_WIDTH))
    samples = buffer.reshape(-1).view(dtype)
    if samples.size % height or samples.size < height * width:
        raise SourceError(f"a frame of {buffer.nbytes} bytes is not {width}x{height}")
    return samples.reshape(height, -1)[:, :width]  # rows may be padded


def v4l2_frames(device: str, settings: Sources) -> Iterator[tuple[np.ndarray, int]]:
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2)
    if not camera.isOpened():
        raise SourceError("it cannot be opened")
    fourcc = settings.fourcc and int.from_bytes(settings.fourcc.ljust(4).encode(), "little")
    wanted = {
        "fourcc": (cv2.CAP_PROP_FOURCC, fourcc),
        "width": (cv2.CAP_PROP_FRAME_WIDTH, settings.width),
        "height": (cv2.CAP_PROP_FRAME_HEIGHT, settings.height),
        "fps": (cv2.CAP_PROP_FPS, settings.fps),
    }
    given = {name: (key, value) for name, (key, value) in wanted.items() if value}
    for key, value in given.values():
        camera.set(key, value)
    for name, (key, value) in given.items():  # a driver takes the nearest that it has, silently
        if abs(camera.get(key) - float(value)) > 0.5:
            raise SourceError(f"it does not offer that sources.{name}")
    code = int(camera.get(cv2.CAP_PROP_FOURCC)).to_bytes(4, "little").decode("latin-1")
    if raw := _RAW_FOURCCS.get(code):
        camera.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    while (read := camera.read())[0]:
        now, stamp = time.monotonic_ns(), round(camera.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
        is_monotonic = 0 <= now - stamp < _OLDEST_DRIVER_STAMP_NS
        yield _as_sent(camera, read[1], raw) if raw else read[1], stamp if is_monotonic else now
    raise SourceError("it gave no frame")


def csi_pipeline(sensor: str, settings: Sources) -> str:
    sizes = {"width": settings.width, "height": settings.height}
    caps = "".join(f",{name}={value}" for name, value in sizes.items() if value)
    rate = f",framerate={round(settings.fps)}/1" if settings.fps else ""
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM){caps}{rate} "
        "! nvvidconv ! video/x-raw,format=BGRx"
    )


def frames_of(name: str, settings: Sources) -> Iterator[tuple[np.ndarray, int]]:
    """Each frame, which lasts until the next, and its capture time."""
    kind, _, rest = name.partition(":")
    if kind in ("gst", "csi"):
        return gstreamer.frames(csi_pipeline(rest, settings) if kind == "csi" else rest)
    return v4l2_frames(name, settings)


def main() -> None:
    die_with_parent()
    ring, bell, name = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    writer = first = None
    try:
        for pixels, captured_ns in frames_of(name, msgspec.json.decode(sys.argv[4], type=Sources)):
            size = f"{pixels.shape[1]}x{pixels.shape[0]} ({pixels.nbytes} bytes)"
            if writer is None:
                check_size(*pixels.shape[:2])
                writer, first = Writer(ring, bell, pixels.nbytes), size
            if size != first:
                raise SourceError(f"its frames changed from {first} to {size}")
            writer.write(pixels, captured_ns)
    except OrbitrtError as error:
        os.write(bell, one_line(error).encode()[:1000])
    os._exit(1)  # a broken driver may never finish closing
