"""Single bits flipped in an engine's weights, and the share that the golden frames catch."""

import logging
import math
import random
import struct
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

from orbitrt.benchmarks.campaign.trial import Trial, filming
from orbitrt.benchmarks.findings import Finding
from orbitrt.errors import EngineError, OrbitrtError
from orbitrt.runtime.backends import choose_backend
from orbitrt.runtime.bundle import Bundle
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.pipeline import Pipeline, Settings
from orbitrt.runtime.replay import SHIFTED_FRAMES, Replay

log = logging.getLogger(__name__)

_TARGET_SHARE, _TARGET_COST, _CONFIDENCE = 0.99, 0.02, 0.95
_OFFSETS = struct.Struct("<6Q")
_MOST_TRIES_FOR_EACH, _COST_SECONDS = 30, 20


def weights_span(plan: bytes) -> range:
    """Where an OpenVINO plan keeps its constants: weights, scales and biases."""
    header = max(plan.find(b"<?xml") - _OFFSETS.size, 0)  # offsets count from here
    _, _, start, size, graph_start, graph_size = _OFFSETS.unpack_from(plan, header)
    if not 0 < size < start + size == graph_start or header + graph_start + graph_size != len(plan):
        raise OrbitrtError("this OpenVINO lays out its plans in a way that is not known here")
    return range(header + start, header + graph_start)


def lower_bound(hits: int, count: int) -> float:
    """Clopper and Pearson's, one-sided."""

    def chance_of_as_many(share: float) -> float:
        logs = (
            math.log(math.comb(count, k)) + k * math.log(share) + (count - k) * math.log1p(-share)
            for k in range(hits, count + 1)
        )
        return sum(map(math.exp, logs))

    low, high = 0.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if chance_of_as_many(middle) < 1 - _CONFIDENCE else (low, middle)
    return low


def _catching(trial: Trial, wanted: int, seed: int) -> Finding:
    bundle = Bundle.open(trial.bundle)
    camera, names = replace(bundle.manifest.camera, pixel_format="image"), bundle.manifest.names
    slot = EngineSlot(bundle, bundle.variant(trial.variant), choose_backend("openvino"), camera)
    engine, settings = slot.load(), Settings(slot.variant.network, camera)
    with closing(slot.backend.open(engine.plan, settings)) as clean:
        replay = Replay(slot, engine.record.route, clean.raw_outputs)
        numbers = range(len(replay.frames) + SHIFTED_FRAMES)
        if not all(map(replay.passes, numbers)):
            raise EngineError("the engine does not repeat itself")
        expected = [clean.submit(frame)().to_json(names) for frame in trial.frames]
    if not any(expected):
        raise OrbitrtError("it finds nothing in these frames, so no flip could show: give --source")

    def changes_boxes(pipeline: Pipeline) -> bool:
        pairs = zip(trial.frames, expected, strict=True)
        try:
            return any(pipeline.submit(frame)().to_json(names) != boxes for frame, boxes in pairs)
        except EngineError:
            return True

    rng, span, counts = random.Random(seed), weights_span(engine.plan), Counter[str]()
    while counts["mattered"] < wanted and counts["flips"] < _MOST_TRIES_FOR_EACH * wanted:
        plan = bytearray(engine.plan)
        plan[rng.choice(span)] ^= 1 << rng.randrange(8)
        counts["flips"] += 1
        try:
            pipeline = slot.backend.open(bytes(plan), settings)
        except EngineError:  # the bit was in a shape
            counts["would not load"] += 1
            continue
        with closing(pipeline):
            if changes_boxes(pipeline):
                failures = (n for n in numbers if not replay.passes(n, pipeline.raw_outputs))
                first = next(failures, None)
                is_quick = first is not None and first < len(replay.frames)
                counts.update(mattered=1, caught=int(first is not None), quickly=int(is_quick))
    caught, mattered = counts["caught"], counts["mattered"]
    bound = lower_bound(caught, mattered)
    summary = (
        f"{mattered} of {counts['flips']} flips in {len(span) / 1e6:.1f} MB of constants changed a "
        f"printed box; {caught} caught, so over {bound:.2%} ({_CONFIDENCE:.0%} confidence); "
        f"{counts['quickly']} by the first {len(replay.frames)} frames"
    )
    met = mattered == wanted and caught >= _TARGET_SHARE * mattered
    return Finding("bit flips", summary, met, {**counts, "lower_bound": bound})


def _cost(trial: Trial) -> Finding:
    with trial.service() as (service, ring), filming(ring, trial.frames, 0.002):
        names = "orbitrt_golden_seconds_total", "orbitrt_latency_seconds_sum"
        before = [service.metric(name) for name in names]
        time.sleep(_COST_SECONDS)
        checking, detecting = (service.metric(n) - b for n, b in zip(names, before, strict=True))
    share = checking / (checking + detecting)
    summary = f"{share:.2%} of the time of a worker that always has a frame waiting"
    return Finding("golden frames' cost", summary, 0 < share < _TARGET_COST, {"share": share})


def measure(trial: Trial, wanted: int, seed: int) -> list[Finding]:
    return [_catching(trial, wanted, seed), _cost(trial)]
