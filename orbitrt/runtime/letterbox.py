"""Fitting a frame into a network's input, and boxes back onto the frame."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from orbitrt.runtime.camera import Camera
from orbitrt.runtime.network import Network

PAD = 114

_CHANNEL_CONVERSIONS = {
    (1, 3): cv2.COLOR_GRAY2BGR,
    (4, 3): cv2.COLOR_BGRA2BGR,
    (3, 1): cv2.COLOR_BGR2GRAY,
    (4, 1): cv2.COLOR_BGRA2GRAY,
}
_BYTE_CURVE = np.arange(256, dtype=np.float32) / 255


@dataclass(frozen=True)
class Letterbox:
    """Where a frame lands: scaled to `height` x `width`, with its corner at `top`, `left`."""

    frame_height: int
    frame_width: int
    height: int
    width: int
    top: int
    left: int

    @cached_property
    def _mapping(self) -> np.ndarray:
        offset = [self.left, self.top]
        scale = [self.frame_width / self.width, self.frame_height / self.height]
        limit = [self.frame_width, self.frame_height]
        return np.array([offset * 2, scale * 2, limit * 2], np.float32)

    def to_frame(self, xyxy: np.ndarray) -> None:
        """Move boxes from input pixels to frame pixels, in place."""
        offset, scale, limit = self._mapping
        xyxy -= offset
        xyxy *= scale
        np.minimum(np.maximum(xyxy, 0, out=xyxy), limit, out=xyxy)


@lru_cache(maxsize=64)
def fit(frame_height: int, frame_width: int, height: int, width: int) -> Letterbox:
    """The geometry that Ultralytics trains with: centred, an odd pixel going right or down."""
    ratio = min(height / frame_height, width / frame_width)
    rows, columns = max(round(frame_height * ratio), 1), max(round(frame_width * ratio), 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    return Letterbox(frame_height, frame_width, rows, columns, top, left)


def with_channels(image: np.ndarray, channels: int, into: np.ndarray | None = None) -> np.ndarray:
    """As mono or BGR. An image that is so already is returned as it is."""
    conversion = _CHANNEL_CONVERSIONS.get(((*image.shape, 1)[2], channels))
    return image if conversion is None else cv2.cvtColor(image, conversion, dst=into)


class Preprocessor:
    """Writes frames into one input tensor: uint8 NHWC in BGR, or float NCHW in RGB from 0 to 1."""

    def __init__(self, network: Network, camera: Camera, tensor: np.ndarray | None = None) -> None:
        self._network, self._camera = network, camera
        shape = (1, network.channels, network.height, network.width)
        self.tensor = np.empty(shape, np.float32) if tensor is None else tensor
        self._padded_for: Letterbox | None = None

    def __call__(self, frame: np.ndarray) -> Letterbox:
        network, takes_bytes = self._network, self.tensor.dtype == np.uint8
        image = self._camera.develop(frame)
        box = fit(*image.shape[:2], network.height, network.width)
        if box is not self._padded_for:
            self.tensor.fill(PAD if takes_bytes else _BYTE_CURVE[PAD])
            self._padded_for = box
        rows, columns = slice(box.top, box.top + box.height), slice(box.left, box.left + box.width)
        size = box.width, box.height

        # Channels change after the resize, when there are fewer pixels.
        if takes_bytes:
            window = self.tensor[0, rows, columns]  # OpenCV writes straight into it
            fits = (*image.shape, 1)[2] == network.channels
            with_channels(
                cv2.resize(image, size, dst=window if fits else None), network.channels, window
            )
            return box
        image = cv2.resize(image, size)
        if image.ndim == 3:  # mono is broadcast instead
            image = with_channels(image, network.channels)
        curve = _BYTE_CURVE if image.dtype == np.uint8 else self._camera.tone_curve
        planes = np.atleast_3d(image).transpose(2, 0, 1)[::-1]
        self.tensor[0, :, rows, columns] = curve.take(planes)
        return box
