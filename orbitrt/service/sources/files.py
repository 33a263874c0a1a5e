"""Sources that drop nothing: a video, or a folder in which files keep arriving."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orbitrt.errors import FrameError
from orbitrt.runtime.frames import Frame, in_number_order, read_sources
from orbitrt.service.memory import Memory, Shot
from orbitrt.service.telemetry import Telemetry

# A file is taken once it has stayed the same for this long, so that it is not read half-written.
_SETTLE_SECONDS, _POLL_SECONDS, _REST_FOR_EACH_SECOND_OF_LISTING = 0.25, 0.1, 10


class FileSource:
    is_live = False

    def __init__(self, path: Path, telemetry: Telemetry) -> None:
        self._path, self._telemetry = path, telemetry
        # Two, so that the next frame is decoded while the engine reads this one.
        self._memories = deque(Memory.scratch(f"file-{id(self):x}-{n}") for n in range(2))
        self._frames: Iterator[Frame | FrameError] = iter(())
        self._files = deque([path])
        self._ahead: asyncio.Future[Shot | FrameError | None] | None = None

    def _read(self) -> Shot | FrameError | None:
        frame = next(self._frames, None)
        while frame is None and self._files:
            self._frames = read_sources([self._files.popleft()])
            frame = next(self._frames, None)
        if not isinstance(frame, Frame):
            return frame
        try:
            place = self._memories[0].holding(frame.pixels)
        except FrameError as error:
            return FrameError(f"{frame.source}: {error}")
        self._memories.rotate()
        return Shot(str(frame.source), frame.index, time.monotonic(), place, seconds=frame.seconds)

    async def _wait_for_files(self) -> bool:
        self._telemetry.event("source_ended", str(self._path))
        return False

    async def next(self) -> Shot | None:
        loop = asyncio.get_running_loop()
        while True:
            ahead, self._ahead = self._ahead or loop.run_in_executor(None, self._read), None
            outcome = await ahead
            if isinstance(outcome, Shot):
                self._ahead = loop.run_in_executor(None, self._read)
                return outcome
            if outcome is not None:
                self._telemetry.event("bad_frame", str(outcome))
            elif not await self._wait_for_files():
                return None

    def close(self) -> None:
        """Its files close with it."""


class FolderSource(FileSource):
    """Files are taken in the order of their names and numbers, and again if they change."""

    def __init__(self, path: Path, telemetry: Telemetry) -> None:
        super().__init__(path, telemetry)
        self._files.clear()
        self._taken: dict[Path, tuple[int, int]] = {}
        self._waiting: dict[Path, tuple[tuple[int, int], float]] = {}

    def _look(self) -> bool:
        """Queue the files that have settled. False if the folder is not there."""
        present, now = {}, time.monotonic()
        for path in in_number_order(self._path):
            with suppress(OSError):
                status = path.stat()
                if path != self._path:
                    present[path] = status.st_size, status.st_mtime_ns
        if not self._path.is_dir():
            return False
        self._taken = {
            path: mark for path, mark in self._taken.items() if present.get(path) == mark
        }
        earlier, self._waiting = self._waiting, {}
        for path, mark in present.items():
            if path not in self._taken:
                seen, since = earlier.get(path, (mark, now))
                if seen == mark and now - since >= _SETTLE_SECONDS:
                    self._taken[path] = mark
                    self._files.append(path)
                else:
                    self._waiting[path] = mark, since if seen == mark else now
        return True

    async def _wait_for_files(self) -> bool:
        name = str(self._path)
        while True:
            start = time.monotonic()
            if not await asyncio.to_thread(self._look):
                self._telemetry.trouble(name, "source_failed", f"{name}: the folder has gone")
            elif self._telemetry.troubles.pop(name, None):
                self._telemetry.event("source_back", name)
            if self._files:
                return True
            rest = _REST_FOR_EACH_SECOND_OF_LISTING * (time.monotonic() - start)
            await asyncio.sleep(max(rest, _POLL_SECONDS))
