"""The acceptance test of a board."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from orbitrt.errors import EngineError, OrbitrtError, one_line
from orbitrt.hardware.timer import time_interleaved
from orbitrt.runtime.backends import Backend
from orbitrt.runtime.bundle import Bundle
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.pipeline import Settings

log = logging.getLogger(__name__)

_REPLAYED_FRAMES = 8


@dataclass(frozen=True)
class Outcome:
    check: str
    passed: bool
    detail: str
    seconds: float


def _check_replay(slot: EngineSlot, plan: bytes) -> str:
    """Frames of changing size and content, in another order and overlapped, must not mix."""
    golden = slot.golden_frames()
    frames = [
        cv2.resize(np.roll(golden[i % len(golden)], 9 * i, 1), None, fx=1 + i / 5, fy=1 + i / 7)
        for i in range(_REPLAYED_FRAMES)
    ]
    # With no threshold every frame has boxes, whatever the model.
    camera, every_box = replace(slot.camera, pixel_format="image"), Thresholds(0, 0.7, 32)
    with closing(slot.backend.open(plan, Settings(slot.variant.network, camera, every_box))) as run:
        if not getattr(run, "captured", True) and slot.backend.name == "tensorrt":
            raise EngineError("the engine was not captured as a CUDA graph")
        alone = [run.submit(frame)() for frame in frames]
        if len({found.scores.tobytes() for found in alone}) < len(frames) // 2:
            raise EngineError("different frames gave the same scores")
        in_place = [run.frame_buffer(frame.shape, frame.dtype) for frame in frames]
        for buffer, frame in zip(in_place, frames, strict=True):
            buffer[:] = frame
        for source in (frames, in_place):
            overlapped = [run.submit(frame) for frame in reversed(source)]
            for collect, expected in zip(overlapped, reversed(alone), strict=True):
                if not collect().matches(expected, pixels=0.01, score=1e-4):
                    raise EngineError("a frame's boxes depend on the frames around it")

    with closing(slot.backend.open(plan, Settings(slot.variant.network, camera))) as run:
        timing = time_interleaved({"": lambda: run.submit(golden[0])()}, rounds=1)[""]
    return (
        f"{3 * len(frames)} changing frames agree; frame to boxes {timing.p50_ms:.2f} ms, measured"
    )


def _checks(bundle: Bundle, backend: Backend) -> Iterator[tuple[str, Callable[[], str]]]:
    if backend.on_gpu:
        from orbitrt.runtime.cuda import checks
        from orbitrt.runtime.cuda.device import Device

        yield "preprocessing kernel", partial(checks.check_preprocess, Device())
        yield "decode and NMS kernels", partial(checks.check_postprocess, Device())

    plans: dict[str, bytes] = {}

    def build(slot: EngineSlot) -> str:
        engine = slot.build()
        plans[slot.variant.name] = engine.plan
        return engine.record.describe()

    for variant in bundle.manifest.variants:
        slot = EngineSlot(bundle, variant, backend, bundle.manifest.camera)
        yield f"{variant.name} engine", partial(build, slot)
        if variant.name in plans:
            yield f"{variant.name} replay", partial(_check_replay, slot, plans.pop(variant.name))


def run_selftest(bundle: Bundle, backend: Backend) -> list[Outcome]:
    """Run every check, whichever fail. The bundle is not written to."""
    outcomes = []
    for name, check in _checks(bundle, backend):
        start = time.perf_counter()
        try:
            passed, detail = True, check()
        except OrbitrtError as error:
            passed, detail = False, one_line(error)
        log.info("%s %s: %s", "pass" if passed else "FAIL", name, detail)
        outcomes.append(Outcome(name, passed, detail, round(time.perf_counter() - start, 1)))
    return outcomes
