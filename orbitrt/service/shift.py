"""One worker's time in service: its frames, its heartbeat, its golden checks and its governor."""

import asyncio
import itertools
import time
from collections.abc import Iterator
from contextlib import suppress

from orbitrt.errors import EngineError
from orbitrt.runtime.backends import GPU_BACKENDS
from orbitrt.runtime.replay import SHIFTED_FRAMES
from orbitrt.runtime.tiling import plan_tiles
from orbitrt.service.config import Config
from orbitrt.service.governor import Governor
from orbitrt.service.link import Link, WorkerLostError
from orbitrt.service.memory import Place
from orbitrt.service.messages import Answer, Check, Detect, Found, Ping, Rung
from orbitrt.service.telemetry import Telemetry
from orbitrt.tracking.following import windows

_HEARTBEAT_SECONDS = 0.2
# A worker is hung after this many times its recent worst, and never sooner than the least.
_HANG_FACTOR, _LEAST_HANG_SECONDS, _FORGETTING = 8, 0.5, 0.98
# Reading this many pixels, or mapping a new memory, is allowed as long as a pass of the network.
_PIXELS_A_PASS, _PASSES_TO_MAP = 2e6, 4


class Shift:
    def __init__(
        self, link: Link, bundle: str, config: Config, telemetry: Telemetry, patience: int
    ) -> None:
        self.link, self.bundle, self.backend = link, bundle, link.load.detection.backend
        self._config, self._telemetry, self._patience = config, telemetry, patience
        usual = [rung.seconds for rung in link.ready.rungs]
        deadline = config.deadline
        self.governor = Governor(usual, (deadline.ms or 0) / 1e3, deadline.hot_celsius)
        self._seconds_a_pass, self._turn = max(usual), asyncio.Lock()
        self._mapped: dict[str, int] = {}
        self._used: set[str] = set()
        self._passed_at: dict[tuple[str, int], int] = {}
        self._in_doubt_after: int | None = None
        self.failed_on: Place | None = None
        self.was_verified = False

    @property
    def rung(self) -> Rung:
        return self.link.ready.rungs[self.governor.rung]

    @property
    def engine(self) -> str:
        return f"{self.bundle}/{self.rung.name}/{self.backend}"

    def begin(self) -> None:
        self.began, self._verified = time.monotonic(), self._telemetry.last_id
        self._watch = asyncio.create_task(self._keep_watch())
        self.link.lost.add_done_callback(lambda _: self._watch.cancel())

    def _limit(self, passes: float) -> float:
        expected = _HANG_FACTOR * self._seconds_a_pass * passes
        return self._patience * max(expected, _LEAST_HANG_SECONDS)

    def _learn(self, seconds_a_pass: float) -> None:
        self._seconds_a_pass = max(seconds_a_pass, _FORGETTING * self._seconds_a_pass)
        self._patience = 1

    async def detect(self, place: Place, *, steers: bool) -> Answer:
        """`steers`: whether this frame's latency counts for the governor."""
        async with self._turn:
            if self.link.lost.done():
                raise WorkerLostError("the worker has gone")
            rung, engine, memory = self.rung, self.engine, place.memory
            height, width = (*place.shape, 1, 1)[:2]
            passes = 1 + height * width / _PIXELS_A_PASS
            if place.around is not None:
                passes += len(windows(place.around, (height, width), (rung.height, rung.width)))
            elif self._config.detection.tile:
                passes += len(plan_tiles(height, width, rung.height, rung.width))
            is_new = self._mapped.get(memory.name) != memory.serial
            self._mapped[memory.name] = memory.serial
            around = None if place.around is None else place.around.astype("f4").tobytes()
            job = Detect(
                rung.name, memory.name, memory.pin, place.offset, place.shape, place.dtype, around
            )
            start = time.monotonic()
            try:
                reply = await self.link.ask(
                    job,
                    self._limit(passes + is_new * _PASSES_TO_MAP),
                    memory.descriptor if is_new else None,
                )
            except EngineError:
                self.failed_on = place
                raise
        now = time.monotonic()
        assert isinstance(reply, Found)
        self._learn((now - start) / passes)
        self._used.add(rung.name)
        if steers:
            self._announce(self.governor.observe(now - start, now))
        on_gpu = self.backend in GPU_BACKENDS
        return Answer(reply.detections(), now - start, engine, on_gpu, self.link.ready)

    def feel(self, celsius: float) -> None:
        self._announce(self.governor.feel(celsius, time.monotonic()))

    def _announce(self, reason: str | None) -> None:
        if reason:
            self._telemetry.event("governor", f"{reason}, so {self.rung.name} serves")

    def _checks(self) -> Iterator[Check]:
        """Rounds of the golden frames on each variant in use, each followed by a shifted copy."""
        count, shifted = self.link.ready.golden_frames, itertools.cycle(range(SHIFTED_FRAMES))
        while True:
            variants, self._used = self._used or {self.rung.name}, set()
            covered = self._telemetry.last_id
            for frame in range(count):
                number = count + next(shifted)
                for variant in sorted(variants):
                    yield Check(variant, frame)
                    yield Check(variant, number)
            self._verified, self.was_verified = covered, True

    async def _check(self, checks: Iterator[Check]) -> float:
        async with self._turn:
            check, start = next(checks), time.monotonic()
            key, last_id = (check.variant, check.frame), self._telemetry.last_id
            # If it fails now, the fault came after it last passed, which may be long ago.
            self._in_doubt_after = self._passed_at.get(key, last_id)
            await self.link.ask(check, self._limit(1))
        self._passed_at[key], self._in_doubt_after = last_id, None
        return time.monotonic() - start

    async def _keep_watch(self) -> None:
        share, checks = self._config.checks.golden_share, self._checks()
        due = time.monotonic() + self.rung.seconds / share
        with suppress(EngineError):  # the link has ended, which the supervisor hears of
            while True:
                await asyncio.sleep(min(_HEARTBEAT_SECONDS, max(due - time.monotonic(), 0)))
                if time.monotonic() >= due:
                    seconds = await self._check(checks)
                    self._learn(seconds)
                    self._telemetry.metrics.checked(seconds)
                    due = time.monotonic() + seconds / share - seconds
                elif time.monotonic() - self.link.last_heard >= _HEARTBEAT_SECONDS / 2:
                    async with self._turn:
                        await self.link.ask(Ping(), self._limit(0))

    def mark_suspect(self, why: str) -> None:
        """All since the last whole round began, or since the frame that failed last passed."""
        doubt = self._verified if self._in_doubt_after is None else self._in_doubt_after
        self._telemetry.suspect(min(self._verified, doubt) + 1, why)

    async def retire(self) -> None:
        """After the frames that already wait for it."""
        async with self._turn:
            self.link.end()
