"""Live sources. A camera runs in a process of its own and writes a ring, so all are read alike."""

import asyncio
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from orbitrt.errors import SourceError
from orbitrt.service import child
from orbitrt.service.config import Sources
from orbitrt.service.memory import Shot, memory_file
from orbitrt.service.ring import Reader, open_bell
from orbitrt.service.telemetry import Telemetry

CAPTURE_MODULE = "orbitrt.service.sources.capture"
_POLL_SECONDS, _POLL_SECONDS_WITHOUT_BELL = 0.05, 0.002
_FIRST_FRAME_SECONDS, _LONGEST_RETRY_SECONDS = 10.0, 0.8


class _LiveSource:
    is_live = True

    def __init__(self, name: str, settings: Sources, telemetry: Telemetry) -> None:
        self._name, self._settings, self._telemetry = name, settings, telemetry
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()
        self._reader: Reader | None = None
        self._bell: int | None = None
        self._stalls_at = time.monotonic() + settings.stall_seconds
        self._has_failed = False
        self._tick()

    def _tick(self) -> None:
        self._news.set()
        is_deaf = self._reader is not None and self._bell is None
        seconds = _POLL_SECONDS_WITHOUT_BELL if is_deaf else _POLL_SECONDS
        self._ticker = self._loop.call_later(seconds, self._tick)

    def _listen(self, bell: int) -> None:
        self._bell = bell
        self._loop.add_reader(bell, self._hear)

    def _hear(self) -> None:
        assert self._bell is not None
        with suppress(BlockingIOError):
            self._heard(os.read(self._bell, 1 << 16))
        self._news.set()

    def _heard(self, sound: bytes) -> None:
        """What the bell said matters only for a camera."""

    def _detach(self) -> None:
        bell, self._bell, self._reader = self._bell, None, None
        if bell is not None:
            self._loop.remove_reader(bell)
            os.close(bell)

    def _tend(self) -> None:
        """Open the source or check it, raising `SourceError`. Called when it has no new frame."""
        raise NotImplementedError

    def _take(self) -> Shot | None:
        if self._reader is None:
            return None
        last, shot = self._reader.last, self._reader.take()
        if shot is None:
            return None
        if last:
            self._telemetry.drop("busy", shot.frame - last - 1)
        now, stall = time.monotonic(), self._settings.stall_seconds
        if not -stall < now - shot.captured < stall:
            self._reader.let_go()
            raise SourceError(f"its newest frame is over {stall:g} s from the monotonic clock")
        self._stalls_at = now + stall
        if self._has_failed:
            self._has_failed = False
            self._telemetry.troubles.pop(self._name)
            self._telemetry.event("source_back", self._name)
        return shot

    async def next(self) -> Shot:
        if self._reader is not None:
            self._reader.let_go()
        while True:
            self._news.clear()
            try:
                if shot := self._take():
                    return shot
                was_open = self._reader
                self._tend()
                if self._reader is not None and self._reader is not was_open:
                    continue
            except SourceError as error:
                self._has_failed = True
                self._telemetry.trouble(self._name, "source_failed", f"{self._name}: {error}")
            await self._news.wait()

    def _require_recent_frame(self) -> None:
        if time.monotonic() > self._stalls_at:
            raise SourceError("it has stalled")

    def close(self) -> None:
        self._ticker.cancel()
        self._detach()


class RingSource(_LiveSource):
    def __init__(self, name: str, path: Path, settings: Sources, telemetry: Telemetry) -> None:
        super().__init__(name, settings, telemetry)
        self._path, self._inode = path, -1

    def _tend(self) -> None:
        try:
            if self._reader is None or self._path.stat().st_ino != self._inode:
                self._detach()  # a writer that starts again makes a new file
                descriptor = os.open(self._path, os.O_RDWR)
                self._inode = os.fstat(descriptor).st_ino
                self._reader = Reader(self._name, descriptor)
                self._stalls_at = time.monotonic() + self._settings.stall_seconds
                with suppress(FileNotFoundError):
                    self._listen(open_bell(self._path))
        except OSError as error:
            self._detach()
            raise SourceError(str(error.strerror)) from error
        if not self._has_failed:  # or a stall would hide the cause
            self._require_recent_frame()


class CameraSource(_LiveSource):
    def __init__(self, name: str, settings: Sources, telemetry: Telemetry) -> None:
        super().__init__(name, settings, telemetry)
        self._process: subprocess.Popen[bytes] | None = None
        self._retry_at, self._retry_seconds = 0.0, 0.0

    def _start(self) -> None:
        self._ring, (bell, their_bell) = memory_file("camera"), os.pipe2(os.O_NONBLOCK)
        self._has_rung, self._has_ended, self._complaint = False, False, b""
        settings = msgspec.json.encode(self._settings).decode()
        self._process = child.spawn(CAPTURE_MODULE, [self._ring, their_bell], self._name, settings)
        os.close(their_bell)
        self._listen(bell)
        self._stalls_at = time.monotonic() + max(_FIRST_FRAME_SECONDS, self._settings.stall_seconds)

    def _heard(self, sound: bytes) -> None:
        """A zero for each frame, and then perhaps the reason why there will be no more."""
        self._has_rung |= b"\0" in sound
        self._complaint += sound.replace(b"\0", b"")
        if not sound and self._bell is not None:
            self._has_ended = True
            self._loop.remove_reader(self._bell)

    def _tend(self) -> None:
        if self._process is None:
            if time.monotonic() >= self._retry_at:
                self._start()
            return
        try:
            if self._reader is None and self._has_rung:
                self._reader = Reader(self._name, os.dup(self._ring))
                return
            if self._has_ended:
                raise SourceError(self._complaint.decode(errors="replace") or "its process died")
            self._require_recent_frame()
        except SourceError:
            longer = min(2 * self._retry_seconds + _POLL_SECONDS, _LONGEST_RETRY_SECONDS)
            self._retry_seconds = longer if self._has_failed else 0
            self._retry_at = time.monotonic() + self._retry_seconds
            self._detach()
            raise

    def _detach(self) -> None:
        super()._detach()
        process, self._process = self._process, None
        if process is not None:
            child.end(process)
            os.close(self._ring)
