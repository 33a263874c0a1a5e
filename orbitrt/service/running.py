"""`orbitrt serve`: the parts put together, started, and drained on SIGTERM."""

import asyncio
import fcntl
import logging
import signal
from collections.abc import Coroutine
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import uvloop

from orbitrt.errors import OrbitrtError
from orbitrt.hardware.clocks import borrowed_clocks, restore_after_a_kill
from orbitrt.heap import keep_freed_frames
from orbitrt.runtime.bundle import Bundle
from orbitrt.runtime.detections import Thresholds
from orbitrt.service import systemd, upkeep
from orbitrt.service.config import Config
from orbitrt.service.feed import Feed
from orbitrt.service.governor import cheaper_variants
from orbitrt.service.http.routes import Routes
from orbitrt.service.http.server import Server, listen
from orbitrt.service.outputs.logbook import Logbook
from orbitrt.service.outputs.pictures import Crops
from orbitrt.service.sources import open_source
from orbitrt.service.sources.rig import Rig
from orbitrt.service.status import Vitals
from orbitrt.service.store import Store
from orbitrt.service.supervisor import Supervisor
from orbitrt.service.telemetry import Telemetry

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 5

Job = Coroutine[Any, Any, None]


def _check_options(bundle: Bundle, config: Config) -> None:
    """Mistakes that no restart would mend."""
    options = config.detection
    Thresholds(options.conf, options.iou, options.max_detections)
    bundle.manifest.camera.overridden(options.bit_depth, options.pixel_format)
    first = bundle.variant(options.variant)
    if config.deadline.ms and not cheaper_variants(bundle, first):
        log.warning("the governor has no variant faster than %s: export with --smaller", first.name)
    if len(set(config.sources.open)) < len(config.sources.open):
        raise OrbitrtError("a pair needs two different sources")
    sources, tracking = config.sources.open, config.tracking
    if tracking.cameras and len(sources) != 2:
        raise OrbitrtError("tracking.cameras is for stereo: give a left source and a right one")
    if tracking.spheres and not tracking.cameras:
        raise OrbitrtError("tracking.spheres is for stereo: give tracking.cameras")
    if tracking.full_every > 1 and not options.tile:
        raise OrbitrtError("crops are at full resolution: with full_every, set detection.tile")
    if (tracking.on or tracking.cameras) and (
        not sources or any(Path(s).is_dir() for s in sources)
    ):
        raise OrbitrtError("tracking needs each frame's time: give a camera, a ring or a video")


def _claim(state: Path, stack: ExitStack) -> None:
    try:
        state.mkdir(parents=True, exist_ok=True)
        lock = stack.enter_context((state / "lock").open("a"))
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError as error:
        raise OrbitrtError(f"{state}: another service is using it: give another --state") from error
    except OSError as error:
        raise OrbitrtError(f"{state}: {error.strerror}: give a writable --state") from error


def _first_bundle(store: Store, config: Config, telemetry: Telemetry) -> str:
    """What is in the user's folder or, if that cannot be used, what was served last."""
    try:
        _check_options(Bundle.open(store.original), config)
        return store.install()
    except OrbitrtError as error:
        for bundle in store.proven:
            with suppress(OrbitrtError):
                store.scrub(bundle)
                _check_options(Bundle.open(store.path(bundle)), config)
                telemetry.trouble("bundle", "rolled_back", f"{error}; bundle {bundle} serves")
                return bundle
        raise


class Service:
    def __init__(self, bundle: Path, config: Config, stack: ExitStack) -> None:
        state = Path(config.state or f"{bundle.absolute()}-state").absolute()
        if state.resolve().is_relative_to(bundle.resolve()):
            raise OrbitrtError(f"{state}: an export would replace it: give another --state")
        if not state.exists():
            Bundle.open(bundle)  # a mistyped path should leave no folder behind
        self._config, self._stop, self._swap = config, asyncio.Event(), asyncio.Event()
        token, self._telemetry = config.http.token(), Telemetry(config.deadline.ms)
        telemetry, outputs, sources = self._telemetry, config.outputs, config.sources
        opened = [
            stack.enter_context(closing(open_source(name, sources, telemetry)))
            for name in sources.open
        ]
        self._listener = stack.enter_context(listen(config.http))
        _claim(state, stack)
        self._logbook = Logbook(state / "log", round(outputs.log_mb * 1e6), telemetry)
        if outputs.udp:
            from orbitrt.service.outputs.packets import Downlink

            stack.enter_context(Downlink(outputs.udp, outputs.apid, telemetry).socket)
        self._crops = Crops(state / "crops", round(outputs.crops_mb * 1e6), telemetry)
        self._store = Store(state / "bundles", bundle.absolute())
        self._signature = self._store.signature()
        first = _first_bundle(self._store, config, telemetry)
        self._supervisor = Supervisor(config, self._store, first, telemetry)
        rig = Rig(opened, sources.pair_within_ms / 1e3, telemetry)
        self._feed, self._vitals = (
            Feed(rig, self._supervisor, telemetry, sources.stall_seconds),
            Vitals(),
        )
        if config.tracking.on or config.tracking.cameras:
            from orbitrt.service.watch import Watch  # scipy is slow to load

            self._feed.watch = Watch(config.tracking, telemetry)
        self._routes = Routes(config, self._supervisor, telemetry, self._vitals, self._swap)
        self._server = Server(self._routes, token, _DRAIN_SECONDS)
        restore_after_a_kill(upkeep.SYSTEM_ROOT)
        if config.deadline.hold_clocks:
            stack.enter_context(borrowed_clocks(upkeep.SYSTEM_ROOT)).hold_up()
        host, port = self._listener.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        telemetry.event("started", f"http://{host}:{port}/ with its state in {state}")

    def _chores(self) -> list[Job]:
        supervisor, store = self._supervisor, self._store
        return [
            supervisor.keep_serving(),
            supervisor.keep_seeking_the_gpu(),
            upkeep.keep_scrubbing(supervisor, store, self._config.checks.scrub_seconds),
            upkeep.keep_swapping(supervisor, store, self._swap, self._signature),
            upkeep.keep_feeling(supervisor, self._vitals),
            upkeep.keep_feeding_the_watchdog(supervisor),
            *([self._crops.keep_cropping()] if self._config.outputs.crops_mb else []),
        ]

    def _start(self, job: Job) -> "asyncio.Task[None]":
        """A part that fails stops the whole, which is safer than going on without it."""
        task = asyncio.create_task(job)
        task.add_done_callback(
            lambda _: self._stop.set() if not task.cancelled() and task.exception() else None
        )
        return task

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._stop.set)
        loop.add_signal_handler(signal.SIGHUP, self._swap.set)
        writing = self._start(self._logbook.keep_writing())
        answering = self._start(self._server.serve([self._listener]))
        feeding = [self._start(self._feed.run())] if self._config.sources.open else []
        chores = [self._start(chore) for chore in self._chores()]
        await self._stop.wait()

        systemd.notify("STOPPING=1")
        self._feed.is_stopping = self._server.should_exit = True
        self._routes.drain()
        under_way = [answering, *(feeding if self._feed.is_busy else ())]
        for task in () if self._feed.is_busy else feeding:
            task.cancel()
        await asyncio.wait(under_way, timeout=_DRAIN_SECONDS + 1)
        tasks = [*chores, *feeding, answering]
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        await self._supervisor.close()
        failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        reason = f"{failures[0]!r}, after" if failures else "after"
        self._telemetry.event("stopped", f"{reason} {self._telemetry.last_id} results")
        self._logbook.close()
        await writing
        if failures:
            raise failures[0]


def serve(bundle: Path, config: Config) -> None:
    async def main() -> None:
        with ExitStack() as stack:
            await Service(bundle, config, stack).run()

    keep_freed_frames()  # or memory rises and falls with each frame that is decoded
    uvloop.run(main())
