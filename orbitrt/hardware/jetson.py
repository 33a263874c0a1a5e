"""What a Jetson's files say about it, and the traps that they reveal."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_JETPACK_OF_L4T = {
    "35": "5",
    "36.2": "6.0",
    "36.3": "6.0",
    "36.4.0": "6.1",
    "36.4.3": "6.2",
    "36.4.4": "6.2.1",
    "36.4.7": "6.2.1",
    "36.5.0": "6.2.2",
    "39.2.0": "7.2",
    "39.2.1": "7.2.1",
}
# For each clock: its folders, the prefix of its files, and their units to a megahertz.
CLOCKS = {
    "CPU": ("sys/devices/system/cpu/cpufreq/policy*", "scaling_", 10**3),
    "GPU": ("sys/class/devfreq/17000000.gpu", "", 10**6),
    "memory": ("sys/class/devfreq/bwmgr", "", 10**6),
}
HOT_CELSIUS = 90  # the first trip point is 99


@dataclass(frozen=True)
class Clock:
    now_mhz: int
    min_mhz: int
    max_mhz: int


@dataclass(frozen=True)
class Board:
    """None or empty where a file is unreadable, as in a container."""

    model: str | None
    l4t: str | None
    jetpack: str | None
    power_mode: str | None
    power_modes: list[str]
    clocks: dict[str, Clock]
    hottest_celsius: float | None
    over_current_events: int

    def traps(self) -> list[str]:
        traps = []
        if self.l4t and tuple(map(int, self.l4t.split("."))) < (36, 4):
            traps.append(f"L4T {self.l4t} has no TensorRT 10.3: flash JetPack 6.1 or later")
        if "MAXN_SUPER" in self.power_modes and self.power_mode not in ("MAXN_SUPER", None):
            traps.append(
                f"the power mode is {self.power_mode}, not the fastest, MAXN_SUPER: "
                "build and measure in the mode that will fly"
            )
        if (gpu := self.clocks.get("GPU")) and gpu.min_mhz < gpu.max_mhz:
            traps.append(
                "the GPU clock is not locked, and at camera rates the governor can double the "
                "engine's time: run `sudo jetson_clocks` if the power budget allows"
            )
        if (self.hottest_celsius or 0) >= HOT_CELSIUS:
            traps.append(f"the board is at {self.hottest_celsius:.0f} C and throttles at 99")
        if self.over_current_events:
            traps.append(f"over-current throttled the board {self.over_current_events} times")
        return traps


def sysfs_text(path: Path) -> str:
    with suppress(OSError):  # some sensors exist but refuse to be read
        return path.read_bytes().decode(errors="replace").strip("\0\n ")
    return ""


def sysfs_numbers(paths: Iterable[Path]) -> list[int]:
    return [int(text) for text in map(sysfs_text, paths) if text.lstrip("-").isdigit()]


def hottest_celsius(root: Path = Path("/")) -> float | None:
    temperatures = sysfs_numbers(root.glob("sys/class/thermal/thermal_zone*/temp"))
    return max(temperatures) / 1000 if temperatures else None


def read_board(root: Path = Path("/")) -> Board | None:
    """None unless this is a Jetson."""
    model = sysfs_text(root / "proc/device-tree/model")
    release = re.search(
        r"R(\d+) .*?REVISION: ([\d.]+\d)", sysfs_text(root / "etc/nv_tegra_release")
    )
    if not release and "Jetson" not in model:
        return None
    l4t = f"{release[1]}.{release[2]}" if release else None

    # Mode 0 is not the fastest, and the numbers differ between flash configurations.
    config = sysfs_text(root / "etc/nvpmodel.conf")
    modes = dict(re.findall(r"^<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", config, re.MULTILINE))
    active = re.search(r"pmode:0*(\d+)", sysfs_text(root / "var/lib/nvpmodel/status"))

    clocks = {}
    for name, (pattern, prefix, unit) in CLOCKS.items():
        folder = min(root.glob(pattern), default=root / pattern)
        values = sysfs_numbers([folder / f"{prefix}{key}_freq" for key in ("cur", "min", "max")])
        if len(values) == 3:
            clocks[name] = Clock(*(value // unit for value in values))
    return Board(
        model=model or None,
        l4t=l4t,
        jetpack=next(
            (v for key, v in _JETPACK_OF_L4T.items() if (l4t or "").startswith(key)), None
        ),
        power_mode=modes.get(active[1]) if active else None,
        power_modes=list(modes.values()),
        clocks=clocks,
        hottest_celsius=hottest_celsius(root),
        over_current_events=sum(sysfs_numbers(root.glob("sys/class/hwmon/*/oc?_event_cnt"))),
    )
