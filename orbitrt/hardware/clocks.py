"""Setting a Jetson's clock limits, and putting them back: on any exit, and after a kill."""

import fcntl
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from orbitrt.errors import OrbitrtError
from orbitrt.files import write_file
from orbitrt.hardware.jetson import CLOCKS, sysfs_text
from orbitrt.hardware.orin import MEMORY_STEPS_MHZ

log = logging.getLogger(__name__)

# /run is emptied by a reboot, which resets the clocks too.
_JOURNAL = "run/orbitrt/clocks.json"
_JETPACK_6_MEMORY_CAP = "sys/kernel/nvpmodel_clk_cap/emc"
_SETTLE_SECONDS, _READ_BACK_TOLERANCE = 1.0, 0.03


def _step_under(wanted: float, steps: list[int]) -> int:
    """Chosen here, since the kernel would round a request up."""
    return max((step for step in steps if step <= wanted * 1.001), default=steps[0])


def _read_back(file: Path, wanted: int) -> int:
    end = time.monotonic() + _SETTLE_SECONDS
    while abs((value := int(sysfs_text(file) or 0)) / wanted - 1) > _READ_BACK_TOLERANCE:
        if time.monotonic() > end:
            raise OrbitrtError(f"{file}: it reads {value} after being set to {wanted}")
        time.sleep(0.02)
    return value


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
        pattern, prefix, _ = CLOCKS[clock]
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
        for clock in CLOCKS:
            for floor, ceiling in self._limits(clock):
                self._set(floor, sysfs_text(ceiling))

    def _pin(self, floor: Path, ceiling: Path, share: float) -> float:
        prefix = ceiling.name.removesuffix("max_freq")
        steps = sysfs_text(ceiling.with_name(f"{prefix}available_frequencies")).split()
        if not steps:
            raise OrbitrtError(f"{ceiling.parent}: it lists no frequencies, so none can be chosen")
        full = int(sysfs_text(ceiling))
        value = _step_under(share * full, sorted(map(int, steps)))
        self._set(floor, str(min(value, int(sysfs_text(floor)))))
        self._set(ceiling, str(value))
        self._set(floor, str(value))
        return _read_back(ceiling.with_name(f"{prefix}cur_freq"), value) / full

    def _cap_jetpack_6_memory(self, share: float) -> float:
        cap, steps = self._root / _JETPACK_6_MEMORY_CAP, [round(m * 1e6) for m in MEMORY_STEPS_MHZ]
        full = min(int(sysfs_text(cap)) or steps[-1], steps[-1])
        self._set(cap, str(value := _step_under(share * full, steps)))
        return _read_back(cap, value) / full

    def slow_to(self, shares: Mapping[str, float]) -> dict[str, float]:
        """Pin each clock at or just under this share of its ceiling. Returns what is read back."""
        self.restore()
        reached = {}
        for clock, share in shares.items():
            if limits := self._limits(clock):
                reached[clock] = max(self._pin(*each, share) for each in limits)
            elif clock == "memory" and (self._root / _JETPACK_6_MEMORY_CAP).exists():
                reached[clock] = self._cap_jetpack_6_memory(share)
            else:
                raise OrbitrtError(f"the {clock} clock cannot be set here: run outside a container")
        return reached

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


def restore_after_a_kill(root: Path = Path("/")) -> None:
    """For a run that sets no clocks itself, and must not inherit those that another left."""
    if (root / _JOURNAL).exists():
        try:
            with borrowed_clocks(root):
                log.info("the clocks that an earlier run left set are restored")
        except OrbitrtError as error:
            log.warning("the clocks are not the power mode's own: %s", error)
