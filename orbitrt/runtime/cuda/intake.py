"""Getting a frame to where the GPU can read it, with as few copies as its memory allows.

A discrete GPU reads pinned memory in place too: the resize reads less than a copy would move.
"""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from cuda.bindings import driver

from orbitrt.errors import FrameError
from orbitrt.runtime.cuda import layout
from orbitrt.runtime.cuda.device import CudaError, Resources, address_of, call, host_pages
from orbitrt.runtime.letterbox import fit
from orbitrt.runtime.pipeline import Settings

# Holds 1080p BGRA, or 2048x2048 in 16-bit mono or 8-bit colour. A larger frame is shrunk by the
# CPU first, which costs less than copying it, and so memory never grows.
STAGING_BYTES = 16 << 20
_DEFAULT_STREAM = 1  # as __cuda_array_interface__ numbers it, and the driver too


@dataclass(frozen=True)
class _Geometry:
    packed: bytes
    low: int
    high: int
    """The bytes that the frame spans, relative to its first pixel."""


def _producer_stream(frame: Any, interface: dict[str, Any]) -> int | None:
    """The stream on which the frame may still be being written."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(frame, torch.Tensor):  # torch does not say
        return int(torch.cuda.current_stream(frame.device).cuda_stream) or _DEFAULT_STREAM
    stream: int | None = interface.get("stream", _DEFAULT_STREAM)
    return stream if stream != 0 else _DEFAULT_STREAM


class Intake:
    """One lane's staging. Use it inside `with device:`."""

    def __init__(
        self,
        resources: Resources,
        settings: Settings,
        stream: Any,
        pinned: list[tuple[int, int, int]],
    ) -> None:
        """`pinned` lists the start, end and GPU address of host memory that is read in place."""
        self._settings, self._stream, self._pinned = settings, stream, pinned
        network = settings.network
        self._staging = host_pages(max(STAGING_BYTES, 8 * network.height * network.width))
        self._staging_on_gpu = resources.pin(self._staging)
        self._produced = resources.event()
        self._geometry = lru_cache(maxsize=64)(self._work_out_geometry)

    def place(self, frame: Any) -> tuple[int, bytes, bool]:
        """The frame's GPU address and geometry, and whether the caller's own memory is in use."""
        if not isinstance(frame, np.ndarray):
            return *self._place_device_array(frame), True
        geometry = self._geometry(frame.shape, frame.dtype, frame.strides)
        if self._pinned and frame.flags.aligned:
            pixels = address_of(frame)
            for start, end, on_gpu in self._pinned:
                if start <= pixels + geometry.low and pixels + geometry.high <= end:
                    return on_gpu + pixels - start, geometry.packed, True

        full_size = None
        if frame.nbytes > self._staging.nbytes:
            image, network = self._settings.camera.develop(frame), self._settings.network
            full_size = image.shape[:2]
            box = fit(*full_size, network.height, network.width)
            frame = cv2.resize(image, (box.width, box.height))
        staged = np.ndarray(frame.shape, frame.dtype, self._staging)
        np.copyto(staged, frame)
        geometry = self._geometry(staged.shape, staged.dtype, staged.strides, full_size)
        return self._staging_on_gpu, geometry.packed, False

    def _place_device_array(self, frame: Any) -> tuple[int, bytes]:
        interface = getattr(frame, "__cuda_array_interface__", None)
        if interface is None:
            raise FrameError(f"the frame is a {type(frame).__name__}: give a numpy or CUDA array")
        strides, dtype = interface.get("strides"), np.dtype(interface["typestr"])
        geometry = self._geometry(tuple(interface["shape"]), dtype, strides and tuple(strides))
        try:
            in_our_context = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
            pixels = int(call(driver.cuPointerGetAttribute, in_our_context, interface["data"][0]))
        except CudaError as error:
            raise FrameError(
                "the frame is not in the first GPU's primary context: move it there "
                "(with pycuda, import pycuda.autoprimaryctx)"
            ) from error
        if (producer := _producer_stream(frame, interface)) is not None:
            call(driver.cuEventRecord, self._produced, driver.CUstream(producer))
            call(driver.cuStreamWaitEvent, self._stream, self._produced, 0)
        return pixels, geometry.packed

    def _work_out_geometry(
        self,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...] | None,
        full_size: tuple[int, int] | None = None,
    ) -> _Geometry:
        frame, network = self._settings.camera.layout_of(shape, dtype), self._settings.network
        strides = strides or (dtype.itemsize * np.cumprod([1, *shape[:0:-1]]))[::-1].tolist()
        full_size = full_size or (frame.height, frame.width)
        box = fit(*full_size, network.height, network.width)
        packed = layout.FRAME_GEOMETRY.pack(
            *(*strides, 0)[:3],
            *(frame.height, frame.width, frame.channels, frame.deep),
            layout.PIXEL_FORMATS.index(frame.pixel_format),
            *(box.top, box.left, box.height, box.width, *full_size),
        )
        reach = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
        low, high = (sum(extreme(step, 0) for step in reach) for extreme in (min, max))
        return _Geometry(packed, low, high + dtype.itemsize)
