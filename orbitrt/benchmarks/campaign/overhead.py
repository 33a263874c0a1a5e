"""What the ring and HTTP add to a direct `Detector` call, taking turns on one 640x640 frame."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

import cv2
import numpy as np

from orbitrt.benchmarks.campaign.launching import tensor_request
from orbitrt.benchmarks.campaign.trial import Trial
from orbitrt.benchmarks.findings import Finding
from orbitrt.errors import OrbitrtError
from orbitrt.hardware.timer import take_turns, time_calls
from orbitrt.service.outputs.logbook import read_log
from orbitrt.service.ring import RingWriter

_SIZE, _ROUNDS, _FRAMES = (640, 640), 30, 15
_TARGETS_MS = {"ring": 0.3, "HTTP": 1.5}
_LOG_SECONDS = 1.0


def measure(trial: Trial) -> list[Finding]:
    frame = cv2.resize(trial.frames[0], _SIZE)
    with (
        trial.detector() as detector,
        trial.service("sources.stall_seconds = 60\n") as (service, ring),
        RingWriter(ring, frame.nbytes) as writer,
        closing(service.connect()) as connection,
    ):
        # All three at one camera's pace: after a pause, cores and caches are slow to wake.
        period = 1.5 * statistics.median(time_calls(lambda: detector(frame), 20)) / 1e3 + 0.003
        buffer, request = detector.frame_buffer(frame.shape, frame.dtype), tensor_request(frame)

        def paced(call: Callable[[], object], prepare: Callable[[], object]) -> list[float]:
            samples, start = [], time.monotonic()
            for number in range(_FRAMES + 1):
                time.sleep(max(start + number * period - time.monotonic(), 0))
                prepare()
                samples += time_calls(call, 1, warm_up=0)
            time.sleep(period)
            return samples[1:]

        def post() -> None:
            if service.ask(*request, over=connection)[0] != 200:
                raise OrbitrtError("the service refused a frame")

        def write() -> None:  # stamped when it is whole: filling it is the camera's time
            with writer.slot(frame.shape, frame.dtype) as pixels:
                np.copyto(pixels, frame)

        rivals = {
            "direct": partial(paced, lambda: detector(buffer), lambda: np.copyto(buffer, frame)),
            "ring": partial(paced, int, write),
            "HTTP": partial(paced, post, int),
        }
        p50 = {name: timing.p50_ms for name, timing in take_turns(rivals, _ROUNDS).items()}
        time.sleep(_LOG_SECONDS)
        results = [r for r in read_log(service.state / "log") if r.get("source", "http") != "http"]
        p50["ring"] = statistics.median(result["age_ms"] for result in results)
    return [
        Finding(
            f"{name} overhead",
            f"{added:+.2f} ms at p50, on a direct call's {p50['direct']:.2f} ms",
            added < target,
            {"p50_ms": p50[name], "direct_p50_ms": p50["direct"]},
        )
        for name, target in _TARGETS_MS.items()
        for added in [p50[name] - p50["direct"]]
    ]
