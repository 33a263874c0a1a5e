"""Setting a Jetson's clock limits, and putting them back: on any exit, and after a kill."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from orbitrt.errors import OrbitrtError
from orbitrt.files import write_file
from orbitrt.hardware.jetson import sysfs_text

# /run is emptied by a reboot, which resets the clocks too.
_JOURNAL = "run/orbitrt/clocks.json"
# Each clock's folders, and the prefix of its files.
_FOLDERS = {
    "CPU": ("sys/devices/system/cpu/cpufreq/policy*", "scaling_"),
    "GPU": ("sys/class/devfreq/17000000.gpu", ""),
    "memory": ("sys/class/devfreq/bwmgr", ""),
}


class Clocks:
    """Every change is written to a journal before it is made."""

    def __init__(self, root: Path) -> None:
        self._root, self._journal = root, root / _JOURNAL
        self._before: list[tuple[str, str]] = []
        if self._journal.exists():
            self._before = msgspec.json.decode(
                self._journal.read_bytes(), type=list[tuple[str, str]]
            )

    def _limits(self, clock: str) -> list[tuple[Path, Path]]:
        pattern, prefix = _FOLDERS[clock]
        folders = sorted(self._root.glob(pattern))
        return [(each / f"{prefix}min_freq", each / f"{prefix}max_freq") for each in folders]

    def _set(self, file: Path, value: str) -> None:
        self._before.append((str(file), sysfs_text(file)))
        write_file(self._journal, msgspec.json.encode(self._before))
        file.write_text(value)

    def hold_up(self) -> None:
        """Raise each floor to its ceiling, so that no clock falls between frames."""
        if not self._limits("GPU"):
            raise OrbitrtError("there is no Jetson GPU clock here to hold: switch hold_clocks off")
        for clock in _FOLDERS:
            for floor, ceiling in self._limits(clock):
                self._set(floor, sysfs_text(ceiling))

    def restore(self) -> None:
        """Last change first, which keeps each floor under its ceiling all the way."""
        while self._before:
            file, value = self._before.pop()
            if sysfs_text(Path(file)) != value:
                Path(file).write_text(value)
        self._journal.unlink(missing_ok=True)


@contextmanager
def borrowed_clocks(root: Path = Path("/")) -> Iterator[Clocks]:
    lock_path = (root / _JOURNAL).with_suffix(".lock")
    try:
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        lock = lock_path.open("w")
    except PermissionError as error:
        raise OrbitrtError("setting the clocks needs root: run it with sudo") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise OrbitrtError("another orbitrt is setting the clocks: stop it first") from error
        clocks = Clocks(root)
        clocks.restore()
        try:
            yield clocks
        finally:
            clocks.restore()
