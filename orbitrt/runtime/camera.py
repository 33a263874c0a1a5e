"""How a camera's numbers become light. Fixed in the bundle, and never guessed from a frame."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast, get_args

import cv2
import numpy as np

from orbitrt.errors import FrameError, OrbitrtError, TooLargeError

PixelFormat = Literal[
    "image", "bayer_rggb", "bayer_bggr", "bayer_grbg", "bayer_gbrg", "nv12", "yuyv"
]
MAX_PIXELS = 100_000_000

_TO_BGR = {
    "bayer_rggb": cv2.COLOR_BayerRGGB2BGR,
    "bayer_bggr": cv2.COLOR_BayerBGGR2BGR,
    "bayer_grbg": cv2.COLOR_BayerGRBG2BGR,
    "bayer_gbrg": cv2.COLOR_BayerGBRG2BGR,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "yuyv": cv2.COLOR_YUV2BGR_YUYV,
}


def check_size(height: int, width: int, limit: int = MAX_PIXELS) -> None:
    if height * width > limit:
        raise TooLargeError(f"{width}x{height} is over the limit of {limit / 1e6:g} megapixels")


@dataclass(frozen=True)
class FrameLayout:
    """What one frame holds. `pixel_format` is "image" for mono, BGR and BGRA."""

    height: int
    width: int
    channels: int
    deep: bool
    pixel_format: PixelFormat


@dataclass(frozen=True)
class Camera:
    bit_depth: int = 8
    black_level: int = 0
    gamma: float = 1.0
    pixel_format: PixelFormat = "image"

    def __post_init__(self) -> None:
        if not 8 <= self.bit_depth <= 16:
            raise OrbitrtError(f"the bit depth is {self.bit_depth}: give 8 to 16")
        if not self.deep and (self.black_level, self.gamma) != (0, 1):
            raise OrbitrtError("a black level or gamma needs a bit depth above 8: add --bit-depth")
        if not 0 <= self.black_level < self.white_level:
            raise OrbitrtError(
                f"the black level is {self.black_level}: give 0 to {self.white_level - 1}"
            )
        if not 0.1 <= self.gamma <= 10:
            raise OrbitrtError(f"gamma is {self.gamma}: give 0.1 to 10")
        if self.pixel_format not in get_args(PixelFormat):
            raise OrbitrtError(
                f"unknown pixel format {self.pixel_format!r}: "
                f"give one of {', '.join(get_args(PixelFormat))}"
            )

    @classmethod
    def from_options(
        cls, bit_depth: int | None, black_level: int, gamma: float, pixel_format: str | None
    ) -> "Camera":
        camera = cls(8 if bit_depth is None else bit_depth, black_level, gamma)
        return camera.overridden(None, pixel_format)

    @property
    def deep(self) -> bool:
        return self.bit_depth > 8

    @property
    def white_level(self) -> int:
        return (1 << self.bit_depth) - 1

    @cached_property
    def tone_curve(self) -> np.ndarray:
        """Brightness from 0 to 1 for each count of a 16-bit frame."""
        counts = np.arange(self.white_level + 1) - self.black_level
        linear = counts.clip(0) / (self.white_level - self.black_level)
        return (linear ** (1 / self.gamma)).astype(np.float32)

    def overridden(self, bit_depth: int | None, pixel_format: str | None) -> "Camera":
        if self.deep and bit_depth not in (None, self.bit_depth):
            raise OrbitrtError(
                f"the bundle is calibrated for a {self.bit_depth}-bit camera, not {bit_depth}: "
                f"export it again with --bit-depth {bit_depth}"
            )
        return replace(
            self,
            bit_depth=self.bit_depth if bit_depth is None else bit_depth,
            pixel_format=cast(PixelFormat, pixel_format or self.pixel_format),
        )

    def layout_of(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> FrameLayout:
        """Check a frame's shape and type. The one set of rules for the CPU and the GPU."""
        deep = dtype == np.uint16
        if not deep and dtype != np.uint8:
            raise FrameError(f"the frame holds {dtype} values: give uint8 or uint16")
        if deep and not self.deep:
            raise FrameError(
                "a 16-bit frame is ambiguous, as it may hold 10, 12 or 16 bits: "
                "give --bit-depth (bit_depth= in Python), here or at export"
            )
        if len(shape) not in (2, 3) or 0 in shape:
            raise FrameError(f"the frame has shape {shape}: give (height, width[, channels])")
        height, width, channels = (*shape, 1)[:3]
        pixel_format = "image" if channels in (3, 4) else self.pixel_format
        if channels not in ((2,) if pixel_format == "yuyv" else (1, 3, 4)):
            raise FrameError(f"a frame of shape {shape} is not in the {pixel_format} pixel format")
        if pixel_format in ("nv12", "yuyv"):
            if deep or width % 2 or (pixel_format == "nv12" and height % 3):
                raise FrameError(f"{dtype} of shape {shape} is not a whole {pixel_format} frame")
            height = height * 2 // 3 if pixel_format == "nv12" else height
        elif pixel_format != "image" and min(height, width) < 4:
            raise FrameError(f"a Bayer frame of shape {shape} is too small: give at least 4x4")
        check_size(height, width)
        return FrameLayout(height, width, channels, deep, pixel_format)

    def out_of_range(self) -> FrameError:
        return FrameError(
            f"the frame has values above {self.white_level}, so it is not {self.bit_depth}-bit: "
            "give the right bit depth (16 if the samples fill the high bits)"
        )

    def develop(self, frame: np.ndarray) -> np.ndarray:
        """Check a frame, and undo its Bayer or YUV coding. The depth is kept."""
        if not isinstance(frame, np.ndarray):
            raise FrameError(f"the frame is a {type(frame).__name__}: give a numpy array")
        layout = self.layout_of(frame.shape, frame.dtype)
        if layout.deep and self.bit_depth < 16 and frame.max() > self.white_level:
            raise self.out_of_range()
        if layout.pixel_format == "image":
            return frame
        return cv2.cvtColor(frame, _TO_BGR[layout.pixel_format])
