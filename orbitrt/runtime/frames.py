"""Frames from image files, folders and video, at their full depth and the right way up."""

import io
import itertools
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from orbitrt.errors import FrameError, TooLargeError, one_line
from orbitrt.runtime.camera import MAX_PIXELS, check_size

T = TypeVar("T")

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm"}
# Our own drawings, which a folder run must not take for frames.
DRAWN_SUFFIX = ".boxes.jpg"
# Other containers give only a duration, which their sound may stretch a little.
_COUNTED_VIDEO_SUFFIXES, _SLACK_SECONDS = {".avi"}, 1.0
_OTHER_DEEP_TAGS = {b"RGB0", b"BGR0", b"0RGB", b"0BGR", b"RBA@", b"BRA@", b"@RBA", b"@BRA", b"P010"}
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")
# Unlike IMREAD_UNCHANGED, these flags keep the depth and also apply the EXIF rotation.
_DECODE_FLAGS = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR


@dataclass(frozen=True)
class Frame:
    source: Path
    index: int
    pixels: np.ndarray
    seconds: float | None = None
    """Its time within a video."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong with its frames."""
    try:
        yield
    except FrameError as error:
        raise FrameError(f"{path}: {error}") from error
    except OSError as error:
        raise FrameError(f"{path}: {error.strerror}") from error


def _count_pages(encoded: bytes, max_pixels: int, max_pages: float) -> int:
    """Read the headers alone, so that an oversized image is refused before it is decoded."""
    try:
        with Image.open(io.BytesIO(encoded), formats=_PILLOW_FORMATS) as image:
            pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            if pages > max_pages:
                raise TooLargeError(f"its {pages} pages are over the limit of {max_pages}")
            for page in range(pages):
                image.seek(page)
                check_size(image.height, image.width, max_pixels)
            image.verify()
            return pages
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"over the limit of {max_pixels / 1e6:g} megapixels") from error
    except UnidentifiedImageError as error:
        raise FrameError(f"not a readable image ({', '.join(_PILLOW_FORMATS)})") from error
    except (OSError, SyntaxError, ValueError, TypeError, EOFError) as error:
        raise FrameError(f"the image is damaged: {one_line(error)}") from error


def decode_pages(
    encoded: bytes, max_pixels: int = MAX_PIXELS, max_pages: float = math.inf
) -> Iterator[np.ndarray]:
    """The picture in an image file, or each page of a TIFF stack."""
    pages, buffer = _count_pages(encoded, max_pixels, max_pages), np.frombuffer(encoded, np.uint8)
    for page in range(pages):
        if pages == 1:
            pixels = cv2.imdecode(buffer, _DECODE_FLAGS)
        else:
            _, decoded = cv2.imdecodemulti(buffer, _DECODE_FLAGS, range=(page, page + 1))
            pixels = decoded[0] if decoded else None
        if pixels is None:
            raise FrameError("the image is damaged or cut short")
        yield pixels


def read_image(path: Path) -> np.ndarray:
    with naming(path):
        return next(decode_pages(path.read_bytes()))


def _keep_video_depth(video: cv2.VideoCapture) -> None:
    # Most of FFmpeg's tags for deep formats hold the number of bits in their first or last byte.
    tag = (int(video.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) & 0xFFFFFFFF).to_bytes(4, "little")
    if tag in (b"Y800", b"Y1\x00\x10"):
        video.set(cv2.CAP_PROP_CONVERT_RGB, 0)
    elif {tag[0], tag[3]} & {9, 10, 12, 14, 16} or tag in _OTHER_DEEP_TAGS:
        raise FrameError(
            "OpenCV would cut this deep video to 8 bits: "
            "convert it to gray16le, or to 16-bit PNG frames"
        )


def _read_video(path: Path) -> Iterator[tuple[np.ndarray, float | None]]:
    path.stat()  # a missing file gets its own message
    # An absolute path, so that FFmpeg cannot take a file's name for a network address.
    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        if not video.isOpened():
            raise FrameError("not a readable video")
        size = video.get(cv2.CAP_PROP_FRAME_HEIGHT), video.get(cv2.CAP_PROP_FRAME_WIDTH)
        check_size(*map(int, size))
        _keep_video_depth(video)
        promised, rate = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), video.get(cv2.CAP_PROP_FPS)
        count, seconds = 0, 0.0
        while (read := video.read())[0]:
            count, seconds = count + 1, video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            yield read[1], seconds
        reached = count
        if path.suffix.lower() not in _COUNTED_VIDEO_SUFFIXES:
            reached = round(max(count, seconds * rate + 1) + max(_SLACK_SECONDS * rate, 2))
        if not count or reached < promised:
            raise FrameError(f"the video ends after {count} of its {promised} frames")
    finally:
        video.release()


def _read_pages(path: Path) -> Iterator[tuple[np.ndarray, float | None]]:
    return ((pixels, None) for pixels in decode_pages(path.read_bytes()))


def list_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """The files below a folder that have these suffixes, in any case. Hidden ones are skipped."""
    found, visited, endings = list[Path](), set(), tuple(suffixes)
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and os.path.realpath(Path(parent, name)) not in visited
        ]
        visible = (n for n in names if not n.startswith(".") and not n.endswith(DRAWN_SUFFIX))
        found += map(Path(parent).joinpath, (n for n in visible if n.lower().endswith(endings)))
    return sorted(found, key=attrgetter("parts"))  # as paths sort, without comparing them in Python


def in_number_order(source: Path) -> list[Path]:
    """A folder's frames with 9.png before 10.png, for when their order is their time."""

    def key(path: Path) -> list[str]:
        return [
            part.zfill(32) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))
        ]

    files = list_files(source, IMAGE_SUFFIXES | VIDEO_SUFFIXES) if source.is_dir() else []
    return sorted(files, key=key) or [source]


def read_sources(sources: Iterable[Path]) -> Iterator[Frame | FrameError]:
    """Every frame of these files and folders. A bad file yields its error and the run goes on."""
    for source in sources:
        paths = list_files(source, IMAGE_SUFFIXES | VIDEO_SUFFIXES) if source.is_dir() else [source]
        if not paths:
            yield FrameError(f"{source}: no images or video in this folder")
        for path in paths:
            try:
                with naming(path):
                    is_video = path.suffix.lower() in VIDEO_SUFFIXES
                    pictures = _read_video(path) if is_video else _read_pages(path)
                    for index, (pixels, seconds) in enumerate(pictures):
                        yield Frame(path, index, pixels, seconds)
            except FrameError as error:
                yield error


def read_ahead(items: Iterable[T], depth: int = 2) -> Iterator[T]:
    """Produce items on another thread, so that decoding overlaps whatever uses them."""
    iterator = iter(items)

    def fetch() -> list[T]:
        return list(itertools.islice(iterator, 1))

    with ThreadPoolExecutor(1, "orbitrt-reader") as reader:
        ahead = deque(reader.submit(fetch) for _ in range(depth))
        while fetched := ahead.popleft().result():
            ahead.append(reader.submit(fetch))
            yield fetched[0]
