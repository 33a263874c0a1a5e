"""What the service and its worker say to each other. Each request gets one reply."""

from typing import Literal

import msgspec
import numpy as np

from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import MAX_CANDIDATES, Detections
from orbitrt.service.config import Detection

MOST_BYTES, MOST_FOLLOWED = 48 * MAX_CANDIDATES, 1000
MOST_REQUEST_BYTES = 4096 + 16 * MOST_FOLLOWED


class _Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


class Load(_Message):
    bundle: str
    detection: Detection
    with_faster_variants: bool
    may_build_slowly: bool


class Detect(_Message):
    """A descriptor comes with the first frame in each memory."""

    variant: str
    memory: str
    pin: bool
    offset: int
    shape: tuple[int, ...]
    dtype: str
    around: bytes | None
    """Boxes as float32, if only the crops around them are wanted."""


class Check(_Message):
    variant: str
    frame: int


class Ping(_Message):
    pass


class Rung(msgspec.Struct):
    """A loaded variant, and how long a golden frame takes it."""

    name: str
    height: int
    width: int
    seconds: float


class Ready(_Message):
    rungs: list[Rung]
    golden_frames: int
    names: tuple[str, ...]
    camera: Camera


class Found(_Message):
    xyxy: bytes
    scores: bytes
    classes: bytes
    overflow: bool

    @classmethod
    def of(cls, found: Detections) -> "Found":
        arrays = (found.xyxy, np.float32), (found.scores, np.float32), (found.classes, np.int32)
        xyxy, scores, classes = (np.asarray(values, kind).tobytes() for values, kind in arrays)
        return cls(xyxy, scores, classes, found.overflow)

    def detections(self) -> Detections:
        return Detections(
            np.frombuffer(self.xyxy, np.float32).reshape(-1, 4),
            np.frombuffer(self.scores, np.float32),
            np.frombuffer(self.classes, np.int32),
            self.overflow,
        )


class Fine(_Message):
    pass


class Failed(_Message):
    """After any cause but "frame", the worker ends."""

    cause: Literal["frame", "not built", "engine"]
    message: str


class Answer(msgspec.Struct, frozen=True):
    """A worker's boxes, with what the service knows of how they came."""

    found: Detections
    seconds: float
    engine: str
    on_gpu: bool
    model: Ready


Request = Load | Detect | Check | Ping
Reply = Ready | Found | Fine | Failed
encode = msgspec.msgpack.Encoder().encode
decode_request = msgspec.msgpack.Decoder(Request).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode
