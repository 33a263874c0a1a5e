"""What the campaign's parts share: the bundle's copy, and a camera."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from orbitrt.benchmarks.campaign.launching import Launched
from orbitrt.runtime.detector import Detector
from orbitrt.service.ring import RingWriter


@dataclass(frozen=True)
class Trial:
    bundle: Path
    variant: str
    frames: Sequence[np.ndarray]

    def detector(self) -> Detector:
        return Detector(self.bundle, variant=self.variant)

    @contextmanager
    def service(self, settings: str = "") -> Iterator[tuple[Launched, Path]]:
        """A service that reads a ring, and the ring's path."""
        with TemporaryDirectory(prefix="orbitrt-", dir="/dev/shm") as folder:
            ring = Path(folder, "ring")
            ours = f'detection.variant = "{self.variant}"\nsources.open = ["ring:{ring}"]\n'
            with Launched(self.bundle, self.bundle.parent, ours + settings) as service:
                yield service, ring


@contextmanager
def repeating(step: Callable[[], object], seconds: float = 0, threads: int = 1) -> Iterator[None]:
    """Take a step on each thread, once in every so many seconds, for as long as the block runs."""
    done, errors = threading.Event(), list[Exception]()

    def repeat() -> None:
        due = time.monotonic()
        try:
            while not done.wait(max(due - time.monotonic(), 0)):
                due = max(due, time.monotonic() - seconds) + seconds
                step()
        except Exception as error:
            errors.append(error)

    running = [threading.Thread(target=repeat) for _ in range(threads)]
    for thread in running:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in running:
            thread.join()
    if errors:
        raise errors[0]


@contextmanager
def filming(ring: Path, frames: Sequence[np.ndarray], seconds: float) -> Iterator[RingWriter]:
    """The ring's frame n is `frames[n % len(frames)]`."""
    with (
        RingWriter(ring, max(frame.nbytes for frame in frames)) as writer,
        repeating(lambda: writer.write(frames[(writer.count + 1) % len(frames)]), seconds),
    ):
        yield writer
