"""Keeping a good worker in service: restarts, the CPU fallback, golden checks and swaps."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from orbitrt.errors import EngineError, NotBuiltError, OrbitrtError, UnavailableError, one_line
from orbitrt.runtime.backends import GPU_BACKENDS, JETSON_RELEASE, installed_backends, require_known
from orbitrt.service.config import Config
from orbitrt.service.link import Link, WorkerHungError, WorkerLostError
from orbitrt.service.memory import Place
from orbitrt.service.messages import Answer, Load
from orbitrt.service.shift import Shift
from orbitrt.service.store import Store
from orbitrt.service.telemetry import Telemetry

_FIRST_BACK_OFF, _LONGEST_BACK_OFF, _STEADY_SECONDS = 0.1, 10.0, 1.0
_STRIKES, _GPU_STRIKE_SECONDS = 3, 60.0
_MOST_PATIENCE = 64


@dataclass(frozen=True)
class Backends:
    preferred: str
    fallback: str

    @classmethod
    def choose(cls, name: str) -> "Backends":
        installed = installed_backends()
        preferred = installed[0] if name == "auto" else name
        require_known(preferred)
        on_cpu = next(each for each in installed if each not in GPU_BACKENDS)
        return cls(preferred, on_cpu if preferred in GPU_BACKENDS else preferred)


class Supervisor:
    def __init__(self, config: Config, store: Store, bundle: str, telemetry: Telemetry) -> None:
        self._config, self._store, self._telemetry = config, store, telemetry
        self.bundle, self.backends = bundle, Backends.choose(config.detection.backend)
        self.shift: Shift | None = None
        self.down_since: float | None = time.monotonic()
        self._backend, self._patience = self.backends.preferred, 1
        self._gpu_faults: deque[float] = deque(maxlen=_STRIKES)
        self._bundle_faults = self._quick_faults = 0
        self._is_building = False
        self._serving, self._on_fallback, self._down = (asyncio.Event() for _ in range(3))
        self._down.set()
        is_auto = config.detection.backend == "auto"
        if is_auto and self._backend not in GPU_BACKENDS and JETSON_RELEASE.exists():
            detail = "no GPU backend is installed, so the CPU serves: run `orbitrt doctor`"
            telemetry.trouble("install", "fallback", detail)

    async def serving(self) -> Shift:
        while self.shift is None:
            await self._serving.wait()
        return self.shift

    async def detect(self, place: Place, *, steers: bool, seconds: float | None = None) -> Answer:
        """Boxes from this worker or, if it fails, the next. `seconds` limits the wait for one."""
        failures = 0
        while True:
            try:
                shift = self.shift or await asyncio.wait_for(self.serving(), seconds)
                return await self.detect_once(shift, place, steers=steers)
            except asyncio.TimeoutError as error:
                raise UnavailableError("no engine is running: try again") from error
            except EngineError as error:
                failures += shift.failed_on is place
                if failures == 2:
                    raise UnavailableError(f"two workers failed on this frame: {error}") from error

    async def detect_once(self, shift: Shift, place: Place, *, steers: bool) -> Answer:
        try:
            answer = await shift.detect(place, steers=steers)
        except EngineError:
            self._note_loss(shift)
            raise
        self._patience = 1
        return answer

    async def _start(self, bundle: str, backend: str, *, in_background: bool) -> Shift:
        options = msgspec.structs.replace(self._config.detection, backend=backend)
        is_governed = self._config.deadline.ms is not None
        may_build = in_background and backend in GPU_BACKENDS
        load = Load(str(self._store.path(bundle)), options, is_governed, may_build)
        for _ in range(_STRIKES - 1 if in_background else 0):
            with suppress(WorkerLostError):  # one crash is no verdict on a bundle
                link = await Link.start(load)
                break
        else:
            link = await Link.start(load)
        return Shift(link, bundle, self._config, self._telemetry, self._patience)

    async def _adopt(self, shift: Shift) -> None:
        earlier, self.shift, self.down_since = self.shift, shift, None
        self.bundle, self._backend = shift.bundle, shift.backend
        shift.link.lost.add_done_callback(lambda _: self._note_loss(shift))
        shift.begin()
        self._serving.set()
        self._telemetry.event("serving", f"{shift.engine} has passed its golden frames")
        if shift.backend == self.backends.preferred:
            self._telemetry.troubles.pop("backend", None)
        elif not self._on_fallback.is_set():  # the GPU came back during a swap on the CPU
            self._fall_back(f"the {self.backends.preferred} engine is being built", to_build=True)
        if earlier is not None:
            await earlier.retire()
        try:
            await asyncio.to_thread(self._store.promote, shift.bundle)
        except OrbitrtError as error:
            self._telemetry.event("storage_failed", str(error))

    def _note_loss(self, shift: Shift) -> None:
        if shift is self.shift:
            self.shift, self.down_since = None, time.monotonic()
            self._serving.clear()
            self._down.set()
            if time.monotonic() - shift.began >= _STEADY_SECONDS:
                self._quick_faults = 0
            error = shift.link.lost.result()
            if not isinstance(error, WorkerLostError):
                shift.mark_suspect(str(error))
            if isinstance(error, WorkerLostError) or shift.was_verified:
                self._bundle_faults = 0
            self._count_fault(error, blames_bundle=not isinstance(error, WorkerLostError))

    def _count_fault(self, error: EngineError, *, blames_bundle: bool) -> None:
        now, is_hang = time.monotonic(), isinstance(error, WorkerHungError)
        self._telemetry.event("worker_hung" if is_hang else "worker_failed", str(error))
        self._quick_faults += 1
        # It may only have become slow, and a longer wait lets the next one show that.
        self._patience = min(2 * self._patience, _MOST_PATIENCE) if is_hang else self._patience
        if self._backend == self.backends.fallback:
            self._bundle_faults += blames_bundle
            return
        self._gpu_faults.append(now)
        is_dead = (
            len(self._gpu_faults) == _STRIKES and now - self._gpu_faults[0] < _GPU_STRIKE_SECONDS
        )
        if is_dead or self._quick_faults >= _STRIKES:
            self._fall_back(f"{self._backend} keeps failing ({error})")

    def _fall_back(self, why: str, *, to_build: bool = False) -> None:
        self._backend, self._is_building, self._quick_faults = self.backends.fallback, to_build, 0
        self._gpu_faults.clear()
        self._telemetry.trouble("backend", "fallback", f"{why}, so the CPU serves")
        self._on_fallback.set()

    def _roll_back(self, error: EngineError | None) -> None:
        """Or, for a service that has never served and has nothing else to try, give up."""
        is_new = self.bundle not in self._store.proven
        is_certain = is_new and not isinstance(error, WorkerLostError)
        if self._bundle_faults < (1 if is_certain else _STRIKES):
            return
        if earlier := next((each for each in self._store.proven if each != self.bundle), None):
            detail = f"bundle {self.bundle} keeps failing, so {earlier} serves"
            self._telemetry.trouble("bundle", "rolled_back", detail)
            self.bundle, self._bundle_faults = earlier, 0
        elif is_new and error:
            self._store.discard(self.bundle)
            raise OrbitrtError(f"{self._store.original} cannot be served: {error}")

    async def _restart(self) -> None:
        error = None
        while self.shift is None:
            self._roll_back(error)
            if self._quick_faults > 1:
                wait = _FIRST_BACK_OFF * 2 ** min(self._quick_faults - 2, 16)
                await asyncio.sleep(min(wait, _LONGEST_BACK_OFF))
            await self.scrub(self.bundle)
            try:
                shift = await self._start(self.bundle, self._backend, in_background=False)
            except NotBuiltError:
                self._fall_back(f"the {self._backend} engine is being built", to_build=True)
            except EngineError as failure:
                self._count_fault(error := failure, blames_bundle=True)
            else:
                if self.shift is None and shift.bundle == self.bundle:
                    await self._adopt(shift)
                else:  # a swap got there first
                    shift.link.end()

    async def keep_serving(self) -> None:
        while await self._down.wait():
            self._down.clear()
            await self._restart()

    async def keep_seeking_the_gpu(self) -> None:
        while await self._on_fallback.wait():
            await asyncio.sleep(0 if self._is_building else self._config.checks.retry_gpu_seconds)
            await self.serving()
            self._is_building = False
            try:
                shift = await self._start(self.bundle, self.backends.preferred, in_background=True)
            except EngineError as error:
                detail = f"{self.backends.preferred} still fails ({error}), so the CPU serves"
                self._telemetry.trouble("backend", "fallback", detail)
                continue
            if shift.bundle != self.bundle:
                shift.link.end()
                self._is_building = True
                continue
            self._on_fallback.clear()
            await self._adopt(shift)
            await self.scrub(shift.bundle)  # gives a new engine its second copy

    async def swap(self) -> None:
        """Serve what is in the user's folder, if it passes. Till then the old one serves."""
        bundle = self.bundle
        try:
            bundle = await asyncio.to_thread(self._store.install)
            if bundle != self.bundle:
                await self.scrub(bundle)
                shift = await self._start(bundle, self._backend, in_background=True)
                self._bundle_faults = 0
                await self._adopt(shift)
            self._telemetry.troubles.pop("bundle", None)
        except (OrbitrtError, OSError) as error:
            detail = f"{one_line(error)}; bundle {self.bundle} stays in service"
            self._telemetry.troubles["bundle"] = detail
            self._telemetry.event("swap_refused", detail)
            if bundle != self.bundle:
                await asyncio.to_thread(self._store.discard, bundle)

    async def scrub(self, bundle: str, *, uncached: bool = False) -> None:
        try:
            findings = await asyncio.to_thread(self._store.scrub, bundle, uncached=uncached)
        except (OrbitrtError, OSError) as error:
            self._telemetry.event("storage_failed", one_line(error))
            return
        if findings.repaired:
            self._telemetry.event("repaired", ", ".join(findings.repaired))
        if findings.rebuilding:
            self._telemetry.event("lost", f"{', '.join(findings.rebuilding)} will be built again")
        if findings.lost:
            detail = f"no good copy of {', '.join(findings.lost)}"
            self._telemetry.trouble(f"files of {bundle}", "lost", detail)
        else:
            self._telemetry.troubles.pop(f"files of {bundle}", None)

    async def close(self) -> None:
        shift, self.shift = self.shift, None
        if shift is not None:
            with suppress(EngineError):
                await shift.retire()
