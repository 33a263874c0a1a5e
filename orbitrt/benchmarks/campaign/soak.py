"""Memory over many frames of mixed sizes, and memory and age under ten times the load."""

import itertools
import statistics
import time
from collections import Counter
from functools import partial

import cv2
import numpy as np

from orbitrt.benchmarks.campaign.launching import Launched, tensor_request, wait_for
from orbitrt.benchmarks.campaign.trial import Trial, filming, repeating
from orbitrt.benchmarks.findings import Finding
from orbitrt.progress import track
from orbitrt.service.config import Http

_SIZES = ((256, 256), (640, 480), (333, 517), (640, 640), (1280, 720), (97, 61), (1024, 1024))
_SAMPLES, _WARM_UP_SAMPLES, _TARGET_SPREAD = 50, 5, 0.02
_OVERLOAD, _OVERLOAD_SECONDS, _BOUNDED_GROWTH, _BOUNDED_AGE_MS = 10, 20, 0.02, 1000


class _Client:
    """Sends each frame in turn as a tensor, a JPEG and a PNG."""

    def __init__(self, service: Launched, frames: list[np.ndarray]) -> None:
        files = [cv2.imencode(kind, f)[1].tobytes() for f in frames for kind in (".jpg", ".png")]
        requests = [*map(tensor_request, frames), *(("/detect", file, {}) for file in files)]
        self._service, self._requests = service, itertools.cycle(requests)
        self.statuses = Counter[int]()

    def __call__(self) -> None:
        self.statuses[self._service.ask(*next(self._requests))[0]] += 1


def _steady(service: Launched, count: int) -> Finding:
    def has_passed(results: int) -> bool:
        time.sleep(0.2)
        return service.status()["results"] > results

    megabytes = []
    for sample in track(range(1, _SAMPLES + 1), "soaking"):
        while (done := service.status()["results"]) < count * sample / _SAMPLES:
            wait_for(partial(has_passed, done), "a result")
        megabytes.append(service.megabytes())
    warm = megabytes[_WARM_UP_SAMPLES - 1 :]
    spread = max(warm) / min(warm) - 1
    summary = (
        f"{count} frames of {len(_SIZES)} sizes; after the first tenth, "
        f"{min(warm):.1f} to {max(warm):.1f} MB, a spread of {spread:.2%}"
    )
    return Finding("memory", summary, spread <= _TARGET_SPREAD, {"megabytes": megabytes})


def _overloaded(service: Launched, statuses: Counter[int]) -> Finding:
    service.listen()
    megabytes = []
    for _ in range(_OVERLOAD_SECONDS):
        time.sleep(1)
        megabytes.append(service.megabytes())
    ages = [r["age_ms"] for r in service.records if r.get("source", "").startswith("ring:")]
    half = len(megabytes) // 2
    growth = statistics.median(megabytes[half:]) / max(megabytes[:half]) - 1
    summary = (
        f"at most {max(megabytes):.1f} MB, {growth:+.2%} in the second half; ring results are "
        f"{statistics.median(ages):.0f} ms old (median), {max(ages):.0f} ms at worst; "
        f"HTTP statuses {dict(sorted(statuses.items()))}"
    )
    met = growth <= _BOUNDED_GROWTH and max(ages) < _BOUNDED_AGE_MS and set(statuses) <= {200, 503}
    return Finding(
        "tenfold overload", summary, met, {"megabytes": megabytes, "worst_ms": max(ages)}
    )


def measure(trial: Trial, count: int) -> list[Finding]:
    frames = [cv2.resize(frame, size) for size, frame in zip(_SIZES, itertools.cycle(trial.frames))]
    with trial.service("outputs.log_mb = 4\noutputs.crops_mb = 1\n") as (service, ring):
        client = _Client(service, frames)
        for _ in frames:
            client()
        seconds = service.status()["p50_ms"] / 1e3
        with filming(ring, frames, seconds), repeating(client, 20 * seconds):
            steady = _steady(service, count)
        client.statuses.clear()
        clients = _OVERLOAD * Http().queue
        with (
            filming(ring, frames, seconds / _OVERLOAD),
            repeating(client, clients * seconds, clients),
        ):
            return [steady, _overloaded(service, client.statuses)]
