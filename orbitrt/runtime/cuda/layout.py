"""The host's view of the structures in `layout.cuh`."""

import ctypes
import struct
from typing import get_args

from orbitrt.runtime.camera import PixelFormat

MAX_LEVELS = 8
PIXEL_FORMATS = get_args(PixelFormat)
OVERFLOWED, IMPOSSIBLE_OUTPUT, OUT_OF_RANGE = 1, 2, 4

# A Frame is these two in a row. The second is packed once for each shape of frame.
FRAME_HEAD = struct.Struct("Qq")
FRAME_GEOMETRY = struct.Struct("3q11i4x")
FRAME_BYTES = FRAME_HEAD.size + FRAME_GEOMETRY.size
STATE_BYTES = FRAME_BYTES + 8
REPORT = struct.Struct("qii")
BOX_WORDS = 6
KEY_BYTES = 8


class Job(ctypes.Structure):
    _fields_ = (
        *[
            (name, ctypes.c_uint64)
            for name in (
                *("request", "report", "found", "state", "keys", "candidates", "tone_curve"),
                *("input", "boxes", "scores"),
            )
        ],
        *[
            (name, ctypes.c_int32)
            for name in (
                *("half_input", "half_boxes", "half_scores"),
                *("height", "width", "channels", "white_level"),
                *("cells", "classes", "bins", "needs_nms", "max_detections", "levels"),
            )
        ],
        ("strides", ctypes.c_int32 * MAX_LEVELS),
        ("score_floor", ctypes.c_float),
        ("iou", ctypes.c_float),
    )
