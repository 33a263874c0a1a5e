"""`orbitrt build`: an engine for this machine, with what the build can say about it."""

import logging
from contextlib import closing
from dataclasses import replace
from functools import partial

from orbitrt.errors import EngineError
from orbitrt.hardware.timer import time_interleaved
from orbitrt.runtime.engines import Engine, EngineSlot
from orbitrt.runtime.pipeline import Settings

log = logging.getLogger(__name__)


def _compare_with_fp16(slot: EngineSlot, engine: Engine) -> None:
    """Misplaced or unfused Q/DQ can make INT8 the slower engine, and only a timing shows it."""
    half_slot = replace(slot, variant=slot.bundle.variant("fp16"))
    if half_slot.variant.network != slot.variant.network:  # a smaller input has no FP16 twin
        return
    try:
        half = half_slot.load(build_if_slow=True)
    except EngineError as error:
        log.warning("INT8 is not compared with FP16: %s", error)
        return
    settings = Settings(slot.variant.network, replace(slot.camera, pixel_format="image"))
    frame = slot.golden_frames()[0]
    with (
        closing(slot.backend.open(engine.plan, settings)) as int8,
        closing(slot.backend.open(half.plan, settings)) as fp16,
    ):
        pipelines = {"int8": int8, "fp16": fp16}
        timings = time_interleaved(
            {name: partial(lambda p: p.submit(frame)(), p) for name, p in pipelines.items()}
        )
    engine.record.latency_ms = {name: timing.p50_ms for name, timing in timings.items()}
    int8_ms, fp16_ms = engine.record.latency_ms.values()
    log.info("frame to boxes, measured here: INT8 %.2f ms, FP16 %.2f ms", int8_ms, fp16_ms)
    if int8_ms >= fp16_ms:
        log.warning("INT8 is NO FASTER than FP16 on this device: fly with --variant fp16")


def build_engine(slot: EngineSlot) -> Engine:
    log.info("building %s for %s", slot.variant.name, slot.backend.fingerprint())
    engine = slot.build()
    log.info("  %s", engine.record.describe())
    if slot.variant.precision == "int8":
        if slot.backend.name == "tensorrt":
            _compare_with_fp16(slot, engine)
        elif slot.backend.name.startswith("onnxruntime"):
            log.warning("ONNX Runtime gives INT8's answers but not its speed: fp32 is faster here")
    return engine
