"""Faults injected into a service that has a camera and a client, and the time that it takes."""

import json
import os
import random
import signal
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import cv2
import msgspec

from orbitrt.benchmarks.campaign.launching import Launched, Record, wait_for
from orbitrt.benchmarks.campaign.trial import Trial, filming, repeating
from orbitrt.benchmarks.findings import Finding
from orbitrt.files import sha256
from orbitrt.progress import track
from orbitrt.runtime import golden
from orbitrt.runtime.bundle import Bundle

_TARGET_SECONDS = 2.0
_FRAME_SECONDS, _REQUEST_SECONDS, _CALM_SECONDS, _OUTAGE_SECONDS = 1 / 20, 0.2, 1.2, 1.5


def spoil_golden_outputs(folder: Path, variant: str | None = None) -> None:
    """Its checksums all agree, so that only running it shows that it is wrong."""
    bundle, files = Bundle.open(folder), {}
    for graph in bundle.variant(variant).graphs.values():
        recorded = golden.unpack(bundle.read(graph.golden_outputs))
        files[graph.golden_outputs] = golden.pack(recorded | {"scores": recorded["scores"] + 5})
    checksums = bundle.manifest.files | {name: sha256(content) for name, content in files.items()}
    Bundle.write(folder, msgspec.structs.replace(bundle.manifest, files=checksums), files)


def flip_a_bit(path: Path, rng: random.Random) -> None:
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


class _Injector:
    """Each fault returns the seconds until good results were back."""

    def __init__(self, trial: Trial, service: Launched, ring: Path, camera: ExitStack) -> None:
        self._trial, self._service, self._ring, self._camera = trial, service, ring, camera
        self._rng, self.requests = random.Random(0), Counter[str]()
        with trial.detector() as detector:
            self._expected = [detector(each).to_json(detector.names) for each in trial.frames]
        self._upload = cv2.imencode(".png", trial.frames[0])[1].tobytes()

    def film(self) -> None:
        self._camera.enter_context(filming(self._ring, self._trial.frames, _FRAME_SECONDS))

    def request(self) -> None:
        status, body = self._service.ask("/detect", self._upload)
        answer = json.loads(body)
        is_right = status == 200 and answer["detections"] == self._expected[0]
        is_clear = status == 503 and bool(answer["error"])
        self.requests["right" if is_right else "refused" if is_clear else "wrong"] += 1

    def from_the_ring(self, since: int = 0) -> list[Record]:
        return [r for r in self._service.records[since:] if r.get("source", "").startswith("ring:")]

    def is_right(self, result: Record) -> bool:
        return result["detections"] == self._expected[result["frame"] % len(self._expected)]

    def _recovery(self, fault: Callable[[], object], sign: str) -> float:
        """Until a right answer that comes after the service has shown that it knows."""
        mark, start = len(self._service.records), time.monotonic()
        fault()
        noticed = wait_for(lambda: self._service.events(sign, since=mark), sign)[0]["heard"]

        def good() -> list[Record]:
            return [
                r for r in self.from_the_ring(mark) if r["heard"] >= noticed and self.is_right(r)
            ]

        return wait_for(good, "a good result")[0]["heard"] - start

    def _signal(self, number: int, sign: str) -> float:
        worker = self._service.status()["worker"]
        return self._recovery(lambda: os.kill(worker, number), sign)

    def kill(self) -> float:
        return self._signal(signal.SIGKILL, "worker_failed")

    def hang(self) -> float:
        return self._signal(signal.SIGSTOP, "worker_hung")

    def damaged_engine(self) -> float:
        """With a kill, since a running worker has no more need of the file."""
        bundle, variant, backend = self._service.status()["engine"].split("/")
        (engine,) = self._service.state.glob(f"bundles/{bundle}/a/engines/{variant}*.{backend}")
        flip_a_bit(engine, self._rng)
        return self._signal(signal.SIGKILL, "repaired")

    def failed_swap(self) -> float:
        """The longest gap between good results."""
        mark, engine = len(self._service.records), self._service.status()["engine"]
        spoil_golden_outputs(self._trial.bundle, self._trial.variant)

        def refusals() -> list[Record]:
            events = self._service.events("swap_refused", since=mark)
            return [event for event in events if "golden" in event["detail"]]

        wait_for(refusals, "the swap to be refused")
        time.sleep(4 * _FRAME_SECONDS)
        good = [r for r in self.from_the_ring(mark) if r["engine"] == engine and self.is_right(r)]
        times = [self._service.records[mark - 1]["heard"], *(r["heard"] for r in good)]
        return max(after - before for before, after in pairwise([*times, time.monotonic()]))

    def outage(self) -> float:
        self._camera.close()
        time.sleep(_OUTAGE_SECONDS * self._rng.uniform(0.3, 1))
        return self._recovery(self.film, "source_back")

    def calm(self) -> None:
        time.sleep(_CALM_SECONDS + self._rng.uniform(0, 2 * _FRAME_SECONDS))


def measure(trial: Trial, repeats: int) -> list[Finding]:
    with trial.service() as (service, ring), ExitStack() as camera:
        injector = _Injector(trial, service, ring, camera)
        faults = {
            "worker killed": injector.kill,
            "worker hung": injector.hang,
            "engine file damaged": injector.damaged_engine,
            "source outage": injector.outage,
            "failed swap": injector.failed_swap,
        }
        seconds: dict[str, list[float]] = {name: [] for name in faults}
        service.listen()
        injector.film()
        with repeating(injector.request, _REQUEST_SECONDS):
            for _ in track(range(repeats), "faults"):
                for name, fault in faults.items():
                    # Only a worker's own faults bring back-off, if they come too close together.
                    if "worker" in name or "engine" in name:
                        injector.calm()
                    seconds[name].append(fault())
        results = injector.from_the_ring()
    wrong, requests = sum(not injector.is_right(each) for each in results), injector.requests
    findings = [
        Finding(
            name,
            f"{repeats} times; good results back in {statistics.median(times):.2f} s (median), "
            f"{max(times):.2f} s at worst",
            max(times) <= _TARGET_SECONDS,
            {"seconds": times},
        )
        for name, times in seconds.items()
    ]
    summary = (
        f"{len(results)} from the ring, {wrong} of them wrong; of {requests.total()} requests, "
        f"{requests['right']} right, {requests['refused']} refused with a reason, "
        f"{requests['wrong']} neither"
    )
    figures = {"results": len(results), "wrong": wrong, "requests": dict(requests)}
    return [*findings, Finding("answers", summary, not wrong and not requests["wrong"], figures)]
