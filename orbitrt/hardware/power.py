"""Power sensors: a Jetson's INA3221 or tegrastats, an NVIDIA card's NVML, or a CPU's RAPL."""

import atexit
import re
import shutil
import statistics
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orbitrt.hardware.jetson import sysfs_numbers, sysfs_text

# An INA3221 takes 0.62 s to rise, so this leaves under a tenth of a step.
RISE_SECONDS, _SAMPLE_SECONDS, _LEAST_READINGS = 1.5, 0.05, 10


@dataclass(frozen=True)
class Sensor:
    """`watts` gives None when a reading fails."""

    name: str
    watts: Callable[[], float | None]


def _ina3221(root: Path) -> Sensor | None:
    for label in sorted(root.glob("sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in[123]_label")):
        if sysfs_text(label) == "VDD_IN":  # the whole module; the other rails are parts of it
            files = [label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr")]

            def watts(files: list[Path] = files) -> float | None:
                milli = sysfs_numbers(files)
                return milli[0] * milli[1] / 1e6 if len(milli) == 2 else None

            return Sensor("INA3221 VDD_IN, the whole module", watts)
    return None


def tegrastats_watts(line: str) -> float | None:
    """The module's present draw. The line gives it before its running mean."""
    rail = re.search(r"\bVDD_IN (\d+)(?:mW)?/", line)
    return int(rail[1]) / 1e3 if rail else None


def _tegrastats() -> Sensor | None:
    """For a Jetson whose sensor files cannot be read."""
    if not (program := shutil.which("tegrastats")):
        return None
    command, latest = [program, "--interval", "100"], list[float | None]([None])
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    atexit.register(process.kill)

    def follow() -> None:
        for line in process.stdout or ():
            latest[0] = tegrastats_watts(line)
        latest[0] = None

    threading.Thread(target=follow, daemon=True).start()
    return Sensor("tegrastats VDD_IN, the whole module", lambda: latest[0])


def _nvml() -> Sensor | None:
    try:
        import pynvml
    except ModuleNotFoundError:
        return None

    def watts() -> float | None:
        with suppress(pynvml.NVMLError):
            return pynvml.nvmlDeviceGetPowerUsage(pynvml.nvmlDeviceGetHandleByIndex(0)) / 1e3
        return None

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
    return None if watts() is None else Sensor("NVML, the GPU alone", watts)


class _Rapl:
    """The mean since the last reading, from counters of microjoules that wrap around."""

    def __init__(self, packages: list[Path]) -> None:
        self._counters = [package / "energy_uj" for package in packages]
        self._ranges = sysfs_numbers(package / "max_energy_range_uj" for package in packages)
        self._last = time.monotonic(), sysfs_numbers(self._counters)

    def __call__(self) -> float | None:
        (then, before), self._last = self._last, (time.monotonic(), sysfs_numbers(self._counters))
        now, after = self._last
        if not len(before) == len(after) == len(self._ranges) > 0:
            return None
        used = sum((b - a) % top for a, b, top in zip(before, after, self._ranges, strict=True))
        return used / 1e6 / (now - then)


def _rapl(root: Path) -> Sensor | None:
    zones = sorted(root.glob("sys/class/powercap/intel-rapl:*"))
    watts = _Rapl([zone for zone in zones if sysfs_text(zone / "name").startswith("package")])
    return None if watts() is None else Sensor("RAPL, the CPU package alone", watts)


def find_sensor(root: Path = Path("/"), *, on_gpu: bool = False) -> Sensor | None:
    """The one that best covers the engine's work, if any can be read."""
    return _ina3221(root) or _tegrastats() or (_nvml() if on_gpu else _rapl(root))


def mean_watts(sensor: Sensor, busy: Callable[[], object]) -> float | None:
    """While `busy` runs, once the sensor has risen. None if that leaves too few readings."""
    done, readings = threading.Event(), list[float | None]()

    def sample() -> None:
        done.wait(RISE_SECONDS)
        sensor.watts()  # a counter's first reading is a mean over the time before
        while not done.wait(_SAMPLE_SECONDS):
            readings.append(sensor.watts())

    (sampler := threading.Thread(target=sample)).start()
    try:
        busy()
    finally:
        done.set()
        sampler.join()
    good = [reading for reading in readings if reading is not None]
    return statistics.fmean(good) if len(good) >= _LEAST_READINGS else None
