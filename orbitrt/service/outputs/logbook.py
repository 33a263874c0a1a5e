"""The JSON Lines log: numbered files under a cap in bytes, of which a power cut loses a second."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from orbitrt.errors import OrbitrtError
from orbitrt.service.records import LOG_FORMAT, as_line
from orbitrt.service.telemetry import Telemetry

_PATTERN = "[0-9]" * 8 + ".jsonl"
_FILES, _FLUSH_SECONDS = 16, 0.5
# What may wait for a slow disk. Events are few and matter more, so they have twice the room.
_MOST_WAITING_BYTES = 8 << 20


class _Numbering(msgspec.Struct):
    """The keys by which results are withdrawn."""

    run: str = ""
    id: int = 0
    first: int = 0
    last: int = 0


class Logbook:
    def __init__(self, folder: Path, most_bytes: int, telemetry: Telemetry) -> None:
        self._folder, self._most_bytes, self._telemetry = folder, most_bytes, telemetry
        self._waiting: list[bytes] = []
        self._waiting_bytes, self._is_closing = 0, False
        self._file: BinaryIO | None = None
        telemetry.to_lines.append(self._add)

    def _add(self, line: bytes, is_event: bool) -> None:
        if self._waiting_bytes > _MOST_WAITING_BYTES * (1 + is_event):
            self._telemetry.drop("log")
        else:
            self._waiting.append(line)
            self._waiting_bytes += len(line)

    def _finish_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with file:
                file.flush()
                os.fsync(file.fileno())

    def _next_file(self, room: int) -> BinaryIO:
        """Never an old one, whose last line a power cut may have torn."""
        self._finish_file()
        self._folder.mkdir(parents=True, exist_ok=True)
        files = sorted(self._folder.glob(_PATTERN))
        number, used = int(files[-1].stem) + 1 if files else 1, room
        for file in reversed(files):
            with suppress(FileNotFoundError):  # the downlink takes them too
                if (used := used + file.stat().st_size) > self._most_bytes:
                    file.unlink()
        self._file = (self._folder / f"{number:08}.jsonl").open("xb")
        self._file.write(as_line({"format": LOG_FORMAT}))
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return self._file

    def _write(self, lines: list[bytes]) -> None:
        file, file_bytes = self._file, self._most_bytes // _FILES
        try:
            if file is not None and not os.fstat(file.fileno()).st_nlink:
                file = None
            for line in lines:
                if file is None or file.tell() + len(line) > file_bytes:
                    file = self._next_file(max(file_bytes, len(line) + 16))
                file.write(line)
            assert file is not None
            file.flush()
            os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                self._finish_file()
            raise

    async def flush(self) -> None:
        lines, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not lines:
            return
        try:
            await asyncio.to_thread(self._write, lines)
            self._telemetry.troubles.pop("log", None)
        except OSError as error:
            self._telemetry.drop("log", len(lines))
            self._telemetry.trouble("log", "storage_failed", f"the log: {error.strerror}")

    async def keep_writing(self) -> None:
        """Returns after `close`, with everything on the disk."""
        while not self._is_closing:
            await asyncio.sleep(_FLUSH_SECONDS)
            await self.flush()
        await self.flush()
        with suppress(OSError):
            self._finish_file()

    def close(self) -> None:
        self._is_closing = True


def read_log(path: Path) -> Iterator[dict[str, Any]]:
    """The records of a log's folder or file. A torn or damaged line becomes an event."""
    files = sorted(path.glob(_PATTERN)) if path.is_dir() else [path]
    if not files:
        raise OrbitrtError(f"{path}: no log in this folder: give the `log` in the state folder")
    for file in files:
        with file.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    record = msgspec.json.decode(line, type=dict[str, Any])
                    msgspec.convert(record, _Numbering)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    record = {"event": "damaged", "detail": f"{file.name}, line {number}"}
                if record.get("format", LOG_FORMAT) != LOG_FORMAT:
                    raise OrbitrtError(f"{file}: it is from a newer orbitrt: upgrade")
                if "format" not in record and line.strip():
                    yield record
