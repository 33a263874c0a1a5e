"""The shared-memory ring: one writer, one reader, no lock. docs/ring.md gives the layout."""

import itertools
import math
import mmap
import os
import secrets
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from orbitrt.errors import FrameError, OrbitrtError, SourceError
from orbitrt.service.memory import Memory, Place, Shot

MAGIC, BELL_SUFFIX = b"ORBRING1", ".bell"
_HEADER = struct.Struct("<8sQQ")  # magic, slots, bytes a slot
_DESCRIPTION = struct.Struct("<QIIII")  # capture time, height, width, channels, bytes a sample
_RECORD_BYTES, _PIXELS_START = 64, 4096
_LEAST_SLOTS, _MOST_SLOTS = 3, 63
_DTYPES = {1: "|u1", 2: "<u2"}


class _Slots:
    """Views of each slot's record. numpy writes a whole word at once, which `struct` may not."""

    def __init__(self, memory: mmap.mmap, count: int, size: int) -> None:
        self.size = size
        self.numbers = np.ndarray(count, "<u8", memory, _RECORD_BYTES, (_RECORD_BYTES,))
        self.held = np.ndarray(count, "<u8", memory, _RECORD_BYTES + 32, (_RECORD_BYTES,))

    def description_at(self, slot: int) -> int:
        return (slot + 1) * _RECORD_BYTES + 8

    def pixels_at(self, slot: int) -> int:
        return _PIXELS_START + slot * self.size


class Writer:
    """Lays a ring out in an empty file, and rings `bell` after each frame."""

    def __init__(self, descriptor: int, bell: int, frame_bytes: int, slots: int = 4) -> None:
        if not _LEAST_SLOTS <= slots <= _MOST_SLOTS or frame_bytes < 1:
            raise OrbitrtError(f"a ring has {_LEAST_SLOTS} to {_MOST_SLOTS} slots of over 0 bytes")
        size = math.ceil(frame_bytes / _PIXELS_START) * _PIXELS_START
        # Reserved now, so that a full /dev/shm is an error here and not a crash in flight.
        os.posix_fallocate(descriptor, 0, _PIXELS_START + slots * size)
        self._memory, self._bell, self.count = mmap.mmap(descriptor, 0), bell, 0
        self._slots = _Slots(self._memory, slots, size)
        self._written = [0] * slots  # its own record, which no damage to the ring can mislead
        _HEADER.pack_into(self._memory, 0, MAGIC, slots, size)

    @contextmanager
    def slot(
        self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8, captured_ns: int | None = None
    ) -> Iterator[np.ndarray]:
        """An array to fill, which is published unless the block raises. The time is monotonic."""
        slots, kind = self._slots, np.dtype(dtype)
        if kind.str not in _DTYPES.values() or len(shape) not in (2, 3):
            raise FrameError(f"{kind} of shape {shape} is no frame: give uint8 or uint16 pixels")
        if math.prod(shape) * kind.itemsize > slots.size:
            raise FrameError(f"a frame of shape {shape} is over a slot's {slots.size} bytes")
        *_, slot = min(zip(slots.held.tolist(), self._written, itertools.count()))
        slots.numbers[slot] = 0
        yield np.ndarray(shape, kind, self._memory, slots.pixels_at(slot))
        description = captured_ns or time.monotonic_ns(), *(*shape, 1)[:3], kind.itemsize
        _DESCRIPTION.pack_into(self._memory, slots.description_at(slot), *description)
        self.count += 1
        slots.numbers[slot] = self._written[slot] = self.count
        with suppress(BlockingIOError):  # nobody is listening
            os.write(self._bell, b"\0")

    def write(self, frame: np.ndarray, captured_ns: int | None = None) -> None:
        with self.slot(frame.shape, frame.dtype, captured_ns or time.monotonic_ns()) as pixels:
            np.copyto(pixels, frame)


def open_bell(ring: Path) -> int:
    """For both reading and writing, so that neither end fails when the other has gone."""
    path = ring.with_name(ring.name + BELL_SUFFIX)
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    if not stat.S_ISFIFO(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise SourceError(f"{path} is not a FIFO: move it, or give the ring another name")
    return descriptor


class RingWriter(Writer):
    """A ring at `path`, best under /dev/shm, for frames of up to `frame_bytes`."""

    def __init__(self, path: str | os.PathLike[str], frame_bytes: int, slots: int = 4) -> None:
        self._path = Path(path)
        with suppress(FileNotFoundError), self._path.open("rb") as existing:
            if existing.read(len(MAGIC)) != MAGIC:
                raise OrbitrtError(f"{path}: it is not a ring and would be lost: give another path")
        with suppress(FileExistsError):
            os.mkfifo(f"{path}{BELL_SUFFIX}", 0o660)
        # Renamed into place: a reader would crash on a file that was cut under it.
        temporary = self._path.with_name(f".{self._path.name}.{secrets.token_hex(4)}")
        descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o660)
        try:
            super().__init__(descriptor, open_bell(self._path), frame_bytes, slots)
            self._inode = os.fstat(descriptor).st_ino
            temporary.replace(self._path)
        finally:
            os.close(descriptor)
            temporary.unlink(missing_ok=True)

    def close(self) -> None:
        bell, self._bell = self._bell, -1
        if bell >= 0:
            os.close(bell)
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                self._path.unlink()
                Path(f"{self._path}{BELL_SUFFIX}").unlink()

    def __enter__(self) -> "RingWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Reader:
    """Takes the newest frame, and holds its slot until `let_go`. It owns `descriptor`."""

    def __init__(self, source: str, descriptor: int) -> None:
        size = os.fstat(descriptor).st_size
        header = os.pread(descriptor, _HEADER.size, 0).ljust(_HEADER.size, b"\0")
        magic, count, slot_bytes = _HEADER.unpack(header)
        is_whole = (
            _LEAST_SLOTS <= count <= _MOST_SLOTS and _PIXELS_START + count * slot_bytes <= size
        )
        if magic != MAGIC or not is_whole or slot_bytes % _PIXELS_START:
            os.close(descriptor)
            raise SourceError("it is not a ring, or its header is damaged")
        self._source, self._memory = source, Memory(source, descriptor, pin=True)
        self._slots = _Slots(self._memory.bytes, count, slot_bytes)
        self._slots.held[:] = 0
        self._slot = self.last = 0

    def take(self) -> Shot | None:
        """None if there is no frame newer than the last."""
        slots = self._slots
        numbers = slots.numbers.tolist()
        # Not "newer than": a number that a flipped bit has raised must not hide all that follow.
        if (number := max(numbers)) in (self.last, 0):
            return None
        slot = numbers.index(number)
        slots.held[slot] = 1
        self._slot, self.last = slot, number
        captured_ns, height, width, channels, sample_bytes = _DESCRIPTION.unpack_from(
            self._memory.bytes, slots.description_at(slot)
        )
        if (
            sample_bytes not in _DTYPES
            or not 0 < height * width * channels * sample_bytes <= slots.size
        ):
            raise SourceError(f"frame {number} has a size that does not fit its slot")
        shape = (height, width, channels) if channels > 1 else (height, width)
        place = Place(self._memory, slots.pixels_at(slot), shape, _DTYPES[sample_bytes])
        return Shot(
            self._source, number, captured_ns / 1e9, place, lambda: slots.numbers[slot] == number
        )

    def let_go(self) -> None:
        self._slots.held[self._slot] = 0
