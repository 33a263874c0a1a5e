"""Requests that carry a frame: a bounded queue, in which each has memory that the worker maps."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from orbitrt.errors import FrameError, TooLargeError, UnavailableError
from orbitrt.runtime.camera import check_size
from orbitrt.runtime.frames import decode_pages
from orbitrt.service.config import Config
from orbitrt.service.memory import Memory, Place, Shot
from orbitrt.service.messages import Answer
from orbitrt.service.records import Result
from orbitrt.service.supervisor import Supervisor
from orbitrt.service.telemetry import Telemetry

MOST_PAGES = 64
_BODY_SECONDS = 30


class Uploads:
    def __init__(self, config: Config, supervisor: Supervisor, telemetry: Telemetry) -> None:
        self._limits, self._supervisor, self._telemetry = config.http, supervisor, telemetry
        self._steers = not config.sources.open
        # A stack, so that memory is touched only as deep as requests really overlap.
        self._free = [Memory.scratch(f"upload-{number}") for number in range(config.http.queue)]
        # Requests go to the worker singly, so that a camera's frame waits behind one at most.
        self._turn = asyncio.Lock()
        self._decoder = ThreadPoolExecutor(1, "orbitrt-decoder")
        self._most_pixels = round(config.http.max_megapixels * 1e6)
        self.is_closed = False

    @contextmanager
    def admitted(self) -> Iterator[Memory]:
        if self.is_closed:
            raise UnavailableError("the service is stopping")
        if not self._free:
            raise UnavailableError(f"{self._limits.queue} requests are waiting already: try again")
        memory = self._free.pop()
        try:
            yield memory
        finally:
            self._free.append(memory)

    def _check_length(self, length: int) -> None:
        if length > self._limits.max_body_mb * 1e6:
            raise TooLargeError(f"the body is over the limit of {self._limits.max_body_mb:g} MB")

    async def receive(self, request: Request, memory: Memory, start: int = 0) -> int:
        """Put the body into `memory` at `start`, and return where it ends."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "send the body without compressing it")
        self._check_length(int(request.headers.get("content-length", 0)))

        async def fill() -> int:
            end = start
            async for chunk in request.stream():
                self._check_length(end + len(chunk) - start)
                memory.bytes[end : end + len(chunk)] = chunk
                end += len(chunk)
            return end

        try:
            return await asyncio.wait_for(fill(), _BODY_SECONDS)
        except asyncio.TimeoutError as error:
            raise HTTPException(408, f"the body took over {_BODY_SECONDS} s") from error
        except ClientDisconnect as error:
            raise FrameError("the body was cut short") from error

    def check_shape(self, shape: tuple[int, ...]) -> None:
        check_size(shape[0], shape[1], self._most_pixels)

    async def pages(
        self, encoded: bytes, memory: Memory, most: int = MOST_PAGES
    ) -> AsyncIterator[Place]:
        """Each page of an image file in turn, in `memory`."""
        pages = decode_pages(encoded, self._most_pixels, most)

        def decode() -> Place | None:
            pixels = next(pages, None)
            return None if pixels is None else memory.holding(pixels)

        while place := await asyncio.get_running_loop().run_in_executor(self._decoder, decode):
            yield place

    async def detect(self, place: Place, frame: int, arrived: float) -> tuple[Result, Answer]:
        async with self._turn:
            left = max(arrived + self._limits.wait_seconds - time.monotonic(), 0)
            answer = await self._supervisor.detect(place, steers=self._steers, seconds=left)
        return self._telemetry.result(Shot("http", frame, arrived, place), answer), answer
