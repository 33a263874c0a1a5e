"""The slow, steady chores: scrubbing, watching for a new bundle, the sensors and the watchdog."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from orbitrt.hardware.jetson import hottest_celsius
from orbitrt.hardware.power import find_sensor
from orbitrt.runtime.backends import GPU_BACKENDS
from orbitrt.service import systemd
from orbitrt.service.status import Vitals
from orbitrt.service.store import Store
from orbitrt.service.supervisor import Supervisor

SYSTEM_ROOT = Path("/")
_WATCH_SECONDS, _SENSOR_SECONDS = 0.5, 1.0
# After so long with no worker the watchdog goes unfed, and systemd starts everything afresh.
_LONGEST_DOWN_SECONDS = 300


async def keep_scrubbing(supervisor: Supervisor, store: Store, seconds: float) -> None:
    while True:
        await asyncio.sleep(seconds)
        for bundle in store.proven:
            await supervisor.scrub(bundle, uncached=True)


async def keep_swapping(
    supervisor: Supervisor, store: Store, asked: asyncio.Event, tried: object
) -> None:
    """Try the user's folder when asked to, or once it has changed and then stopped changing."""
    seen = tried
    await supervisor.serving()
    while True:
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(asked.wait(), _WATCH_SECONDS)
        before, seen = seen, await asyncio.to_thread(store.signature)
        if asked.is_set() or seen == before != tried:
            asked.clear()
            tried = seen
            await supervisor.swap()


async def keep_feeling(supervisor: Supervisor, vitals: Vitals) -> None:
    on_gpu = supervisor.backends.preferred in GPU_BACKENDS
    sensor = await asyncio.to_thread(find_sensor, SYSTEM_ROOT, on_gpu=on_gpu)
    vitals.power_sensor = sensor.name if sensor else None

    def read() -> tuple[float | None, float | None]:
        return sensor.watts() if sensor else None, hottest_celsius(SYSTEM_ROOT)

    while True:
        await asyncio.sleep(_SENSOR_SECONDS)
        vitals.watts, vitals.celsius = await asyncio.to_thread(read)
        if supervisor.shift and vitals.celsius is not None:
            supervisor.shift.feel(vitals.celsius)


async def keep_feeding_the_watchdog(supervisor: Supervisor) -> None:
    await supervisor.serving()
    systemd.notify("READY=1")
    while True:
        since = supervisor.down_since
        if since is None or time.monotonic() - since < _LONGEST_DOWN_SECONDS:
            systemd.notify("WATCHDOG=1")
        await asyncio.sleep(_SENSOR_SECONDS)
