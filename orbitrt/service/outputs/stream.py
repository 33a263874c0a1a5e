"""The live stream. A listener that falls behind loses its oldest lines, and is told so."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from orbitrt.errors import UnavailableError
from orbitrt.service.records import as_line
from orbitrt.service.telemetry import Telemetry

MOST_LISTENERS = 16
_MOST_WAITING_BYTES = 1 << 20


class _Listener:
    def __init__(self) -> None:
        self.lines: deque[bytes] = deque()
        self.size = self.missed = 0
        self.has_news = asyncio.Event()


class Stream:
    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry, self._is_closed = telemetry, False
        self._listeners: set[_Listener] = set()
        telemetry.to_lines.append(self._add)

    def _add(self, line: bytes, _is_event: bool) -> None:
        for listener in self._listeners:
            while listener.size > _MOST_WAITING_BYTES:
                listener.size -= len(listener.lines.popleft())
                listener.missed += 1
                self._telemetry.drop("stream")
            listener.lines.append(line)
            listener.size += len(line)
            listener.has_news.set()

    def require_room(self) -> None:
        if len(self._listeners) >= MOST_LISTENERS:
            raise UnavailableError(f"the stream has its {MOST_LISTENERS} listeners: try again")

    async def listen(self) -> AsyncIterator[bytes]:
        """As server-sent events."""
        self._listeners.add(listener := _Listener())
        try:
            yield b": listening\n\n"
            while not self._is_closed or listener.lines:
                await listener.has_news.wait()
                listener.has_news.clear()
                lines, listener.lines, listener.size = listener.lines, deque(), 0
                if missed := listener.missed:
                    detail = f"this listener was too slow for {missed} lines"
                    lines.appendleft(as_line({"event": "skipped", "detail": detail}))
                    listener.missed = 0
                yield b"".join(b"data: " + line + b"\n" for line in lines)
        finally:
            self._listeners.remove(listener)

    def close(self) -> None:
        self._is_closed = True
        for listener in self._listeners:
            listener.has_news.set()
