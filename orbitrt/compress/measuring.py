"""A candidate's engine: its speed against the original's on the backend, and its accuracy."""

import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from orbitrt.calibration.gate import Gate
from orbitrt.calibration.qdq import Plan
from orbitrt.calibration.search import disagreement
from orbitrt.data.samples import Sample
from orbitrt.export import graphs
from orbitrt.export.layers import count_layers
from orbitrt.export.master import Master
from orbitrt.export.quantizing import Trials
from orbitrt.hardware.timer import time_interleaved
from orbitrt.runtime.backends import Backend
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.frames import read_image
from orbitrt.runtime.network import Network, Precision
from orbitrt.runtime.pipeline import Pipeline, Settings

_CALIBRATION_IMAGES, _IMAGES_TO_COMPARE = 48, 48
_METHODS = ("percentile-99.999", "percentile-99.99")
_ROUNDS, _FRAMES = 10, 8
# A network that has been cut and not yet retrained may see any number of boxes, or none.
NO_BOXES = Thresholds(conf=1)


class Figures(msgspec.Struct):
    speedup: float
    latency_ms: float
    float_map: float
    engine_map: float
    graph_kb: int
    """Its size as an upload, compressed."""


@dataclass
class Bench:
    """`original` runs on the CPU, and the engines are timed on `backend`."""

    original: Trials
    backend: Backend
    precision: Precision
    calibration: Sequence[Sample]
    choosing: Sequence[Sample]
    gate: Gate
    orin: Callable[[np.ndarray], float] | None = None
    """Given layers, their predicted milliseconds. With it, nothing is timed."""

    @property
    def aims_at_a_gpu(self) -> bool:
        return self.backend.on_gpu or self.orin is not None

    @property
    def obtained(self) -> str:
        return "predicted" if self.orin else "measured"

    def predicted(self, layers: np.ndarray) -> tuple[float, float]:
        assert self.orin is not None
        ms = self.orin(layers)
        return self.orin(count_layers(self.original.master.graph)) / ms, ms

    def __post_init__(self) -> None:
        self._frame = read_image(self.choosing[0].image)
        self._baseline = self._rough_engine(self.original.master)
        network = self.original.master.network
        self._decode: Callable[[], object] = lambda: None
        if not self.backend.on_gpu:
            settings = Settings(network, self.original.scorer.camera)
            with closing(self.backend.open(self._baseline, settings)) as pipeline:
                outputs = pipeline.raw_outputs(self._frame)
            self._decode = partial(network.decode, *outputs, Thresholds(self.gate.limits.conf))

    def on_cpu(self, master: Master) -> Trials:
        # A student's head may differ from the original's.
        scorer = replace(self.original.scorer, network=master.network)
        return replace(self.original, master=master, scorer=scorer)

    def _engine(self, master: Master, plan: Plan | None) -> bytes:
        return replace(self.on_cpu(master), backend=self.backend).build(self.precision, plan)

    def _rough_engine(self, master: Master) -> bytes:
        """As fast as the real one, with whatever ranges one image gives."""
        is_int8, trials = self.precision == "int8", self.on_cpu(master)
        return self._engine(
            master, trials.calibrate(self.calibration[:1], ["max"])[0] if is_int8 else None
        )

    def _frame_to_boxes(self, pipeline: Pipeline, thresholds: Thresholds) -> None:
        pipeline.submit(self._frame)()
        if thresholds is NO_BOXES:  # the original's boxes stand in for those that it will find
            self._decode()

    def race(self, network: Network, engine: bytes, thresholds: Thresholds) -> tuple[float, float]:
        """Its speedup, and its milliseconds from frame to boxes."""
        rivals = {
            "before": (self.original.master.network, self._baseline),
            "after": (network, engine),
        }
        with ExitStack() as stack:
            calls = {}
            for name, (each, plan) in rivals.items():
                settings = Settings(each, self.original.scorer.camera, thresholds)
                pipeline = stack.enter_context(closing(self.backend.open(plan, settings)))
                calls[name] = partial(self._frame_to_boxes, pipeline, thresholds)
            before, after = time_interleaved(calls, _ROUNDS, _FRAMES).values()
        return before.p50_ms / after.p50_ms, after.p50_ms

    def speedup(self, master: Master) -> float:
        if self.orin:
            return self.predicted(count_layers(master.graph))[0]
        return self.race(master.network, self._rough_engine(master), NO_BOXES)[0]

    def plan(self, master: Master) -> Plan:
        """Every group in INT8, with the ranges that keep it closest to its own FP32."""
        trials, samples = self.on_cpu(master), self.choosing[:_IMAGES_TO_COMPARE]
        if master.learnt_its_ranges:
            return trials.calibrate(self.calibration[:1], ["max"])[0]
        plans = trials.calibrate(self.calibration[:_CALIBRATION_IMAGES], _METHODS)
        reference = trials(None, samples)
        return min(plans, key=lambda plan: disagreement(reference, trials(plan, samples)))

    def figures(self, master: Master) -> Figures:
        trials = self.on_cpu(master)
        plan = self.plan(master) if self.precision == "int8" else None
        engine = self._engine(master, plan)
        in_float = self.gate.score(trials(None, self.choosing))
        as_engine = self.gate.score(trials.scorer.run(self.backend, engine, self.choosing))
        graph = graphs.derive(master, "gpu", self.precision, trials.scorer.camera, plan)
        speedup, ms = (
            self.predicted(count_layers(master.graph))
            if self.orin
            else self.race(master.network, engine, Thresholds(self.gate.limits.conf))
        )
        kilobytes = len(zlib.compress(graph)) // 1000
        return Figures(speedup, ms, self.gate.ap(in_float), self.gate.ap(as_engine), kilobytes)
