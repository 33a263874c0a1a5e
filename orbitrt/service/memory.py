"""Frames in memory that the worker maps too, so that only their place is sent."""

import ctypes
import itertools
import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from orbitrt.errors import FrameError
from orbitrt.runtime.camera import MAX_PIXELS

# Pages are taken only when they are written, so the largest frame's worth costs nothing.
_SCRATCH_BYTES = MAX_PIXELS * 4 * 2 + mmap.PAGESIZE
_MFD_CLOEXEC = 1
_serials = itertools.count()


def memory_file(name: str) -> int:
    """Through libc, since conda's Pythons are built without `os.memfd_create`."""
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := libc.memfd_create(f"orbitrt-{name}".encode(), _MFD_CLOEXEC)) < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code), f"memory for {name}")
    return descriptor


class Memory:
    """It owns `descriptor`. The worker keeps one memory of each `name`: the newest."""

    def __init__(self, name: str, descriptor: int, *, pin: bool = False) -> None:
        weakref.finalize(self, os.close, descriptor)
        self.name, self.descriptor, self.pin, self.serial = name, descriptor, pin, next(_serials)
        self.bytes = mmap.mmap(descriptor, 0)

    @classmethod
    def scratch(cls, name: str) -> "Memory":
        descriptor = memory_file(name)
        os.ftruncate(descriptor, _SCRATCH_BYTES)
        return cls(name, descriptor)

    def holding(self, pixels: np.ndarray) -> "Place":
        if pixels.dtype not in (np.uint8, np.uint16):
            raise FrameError(f"the frame holds {pixels.dtype} values: give uint8 or uint16")
        place = Place(self, 0, pixels.shape, pixels.dtype.str)
        np.copyto(place.pixels, pixels)
        return place


@dataclass(frozen=True, slots=True)
class Place:
    memory: Memory
    offset: int
    shape: tuple[int, ...]
    dtype: str
    around: np.ndarray | None = None
    """Boxes, if only the crops around them are to be searched."""

    @property
    def pixels(self) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, self.memory.bytes, self.offset)


@dataclass(frozen=True, slots=True)
class Shot:
    """A frame that is waiting for its boxes. `captured` is on the monotonic clock."""

    source: str
    frame: int
    captured: float
    place: Place
    is_intact: Callable[[], bool] = lambda: True
    seconds: float | None = None
    """Its time within a video."""
