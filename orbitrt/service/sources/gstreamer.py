"""Frames from a GStreamer pipeline, through its C library: OpenCV's wheels are built without it."""

import ctypes
import re
import time
from collections.abc import Iterator
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from orbitrt.errors import SourceError

_LIBRARY = "libgstapp-1.0.so.0"
_FORMATS = {
    "BGR": ("|u1", 3),
    "BGRx": ("|u1", 4),
    "GRAY8": ("|u1", 1),
    "GRAY16_LE": ("<u2", 1),
}
_SINK = (
    f"videoconvert ! video/x-raw,format={{{','.join(_FORMATS)}}} "
    "! appsink name=orbitrt max-buffers=1 drop=true"
)
_PLAYING, _ERROR_MESSAGE, _FATAL_ERRORS = 4, 1 << 1, 1
_WAIT_NS, _NO_TIME = 10**8, 2**64 - 1


class _Error(ctypes.Structure):
    _fields_ = (("domain", ctypes.c_uint32), ("code", c_int), ("message", c_char_p))


class _Buffer(ctypes.Structure):
    """The start of GstBuffer on a 64-bit machine."""

    _fields_ = (("mini_object", c_uint64 * 8), ("pool", c_void_p), ("pts", c_uint64))


_ErrorOut = POINTER(POINTER(_Error))
# Each function's result, then its arguments.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "gst_init": (None, c_void_p, c_void_p),
    "gst_parse_launch_full": (c_void_p, c_char_p, c_void_p, c_int, _ErrorOut),
    "gst_bin_get_by_name": (c_void_p, c_void_p, c_char_p),
    "gst_element_set_state": (c_int, c_void_p, c_int),
    "gst_element_get_bus": (c_void_p, c_void_p),
    "gst_element_get_current_running_time": (c_uint64, c_void_p),
    "gst_bus_pop_filtered": (c_void_p, c_void_p, c_int),
    "gst_message_parse_error": (None, c_void_p, _ErrorOut, c_void_p),
    "gst_app_sink_try_pull_sample": (c_void_p, c_void_p, c_uint64),
    "gst_app_sink_is_eos": (c_int, c_void_p),
    "gst_sample_get_caps": (c_void_p, c_void_p),
    "gst_sample_get_segment": (c_void_p, c_void_p),
    "gst_sample_get_buffer": (POINTER(_Buffer), c_void_p),
    "gst_segment_to_running_time": (c_uint64, c_void_p, c_int, c_uint64),
    "gst_caps_to_string": (c_void_p, c_void_p),
    "gst_buffer_extract": (c_size_t, POINTER(_Buffer), c_size_t, c_void_p, c_size_t),
    "gst_mini_object_unref": (None, c_void_p),
    "g_free": (None, c_void_p),
}
_TIME_FORMAT = 3


def _load() -> ctypes.CDLL:
    try:
        gst = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        raise SourceError("GStreamer is missing: install gstreamer1.0-plugins-base") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(gst, name)
        function.restype, function.argtypes = result, arguments
    gst.gst_init(None, None)
    return gst


def _pixels(gst: ctypes.CDLL, sample: int) -> np.ndarray:
    text = gst.gst_caps_to_string(gst.gst_sample_get_caps(sample))
    caps = dict(re.findall(r"(\w+)=\(\w+\)(\w+)", ctypes.string_at(text).decode()))
    gst.g_free(text)
    height, width, (dtype, channels) = (
        int(caps["height"]),
        int(caps["width"]),
        _FORMATS[caps["format"]],
    )
    row_bytes = width * channels * np.dtype(dtype).itemsize
    rows = np.empty((height, -(-row_bytes // 4) * 4), np.uint8)  # padded to four bytes
    buffer = gst.gst_sample_get_buffer(sample)
    if gst.gst_buffer_extract(buffer, 0, rows.ctypes.data, rows.nbytes) < rows.nbytes:
        raise SourceError("it gave a frame that is cut short")
    return rows[:, :row_bytes].view(dtype).reshape(height, width, channels)


def _captured_ns(gst: ctypes.CDLL, pipeline: int, sample: int) -> int:
    """Its time stamp, moved to the monotonic clock; without one, the present."""
    pts, segment = (
        gst.gst_sample_get_buffer(sample).contents.pts,
        gst.gst_sample_get_segment(sample),
    )
    then = gst.gst_segment_to_running_time(segment, _TIME_FORMAT, pts)
    now = gst.gst_element_get_current_running_time(pipeline)
    return time.monotonic_ns() - (0 if _NO_TIME in (then, now) else max(now - then, 0))


def frames(description: str) -> Iterator[tuple[np.ndarray, int]]:
    """`description` is as for gst-launch-1.0, without a sink."""
    gst, error = _load(), POINTER(_Error)()
    description = re.sub(r"!\s*appsink\b[^!]*$", "", description)  # as written for OpenCV
    text = f"{description} ! {_SINK}".encode()
    pipeline = gst.gst_parse_launch_full(text, None, _FATAL_ERRORS, byref(error))
    if error:
        raise SourceError(error.contents.message.decode())
    sink, bus = gst.gst_bin_get_by_name(pipeline, b"orbitrt"), gst.gst_element_get_bus(pipeline)
    gst.gst_element_set_state(pipeline, _PLAYING)
    while True:
        if sample := gst.gst_app_sink_try_pull_sample(sink, _WAIT_NS):
            yield _pixels(gst, sample), _captured_ns(gst, pipeline, sample)
            gst.gst_mini_object_unref(sample)
        # This also discards the other messages, which would pile up.
        if message := gst.gst_bus_pop_filtered(bus, _ERROR_MESSAGE):
            gst.gst_message_parse_error(message, byref(error), None)
            raise SourceError(error.contents.message.decode())
        if not sample and gst.gst_app_sink_is_eos(sink):
            raise SourceError("its stream ended")
