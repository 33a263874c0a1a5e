"""Calibrating a master on training images, and choosing its INT8 plan."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from orbitrt.calibration.gate import Limits
from orbitrt.calibration.placement import place
from orbitrt.calibration.qdq import METHODS, Plan
from orbitrt.calibration.search import search
from orbitrt.data.dataset import Dataset, shuffled
from orbitrt.data.samples import Sample
from orbitrt.data.scoring import Result
from orbitrt.errors import OrbitrtError, needs_extra
from orbitrt.export import graphs
from orbitrt.export.checking import Scorer
from orbitrt.export.master import Master
from orbitrt.export.rehearsing import Rehearsal
from orbitrt.progress import track
from orbitrt.runtime.backends import Backend, BuildRequest
from orbitrt.runtime.letterbox import Preprocessor
from orbitrt.runtime.network import Precision

log = logging.getLogger(__name__)

_CALIBRATION_IMAGES, _SEARCH_IMAGES, _IMAGES_AFTER_QAT = 128, 600, 8


@dataclass(frozen=True)
class Trials:
    """Runs the master, or a plan of it, before there is any bundle."""

    master: Master
    scorer: Scorer
    backend: Backend

    def build(self, precision: Precision, plan: Plan | None) -> bytes:
        deep = self.scorer.camera.deep
        request = BuildRequest(precision, deep, deep or self.master.network.decodes_itself)
        route = self.backend.routes(request)[0]
        graph = graphs.derive(self.master, route.graph, precision, self.scorer.camera, plan)
        return self.backend.compile(graph, route, request)

    def engine(self, plan: Plan | None) -> bytes:
        return self.build("int8" if plan else "fp32", plan)

    def __call__(self, plan: Plan | None, samples: Sequence[Sample]) -> list[Result]:
        return self.scorer.run(self.backend, self.engine(plan), samples)

    def calibrate(self, samples: Sequence[Sample], methods: Sequence[str]) -> list[Plan]:
        """Plans with every group in INT8: from the model's own ranges if any, then by method."""
        with needs_extra("export"):  # torch and ModelOpt take seconds to load
            from orbitrt.calibration.statistics import observe

        master, groups = self.master, place(self.master.graph)
        if not any(group.tensors for group in groups):
            raise OrbitrtError(
                "the model has no convolutions that could run in INT8: export as fp16"
            )
        preprocess = Preprocessor(master.network, self.scorer.camera)
        statistics = observe(master.graph, groups, [s.image for s in samples], preprocess)
        plans = [
            replace(statistics.plan(each), images=len(samples))
            for each in track(methods, "choosing ranges")
        ]
        if given := master.given_ranges:
            ranges = {
                group: max((given[name] for name in group.tensors if name in given), default=top)
                for group, top in plans[0].ranges.items()
            }
            method = "QAT" if master.learnt_its_ranges else "the model's own ranges"
            plans.insert(0, replace(plans[0], method=method, ranges=ranges))
        return plans


def carried(plan: Plan, master: Master, resized: Master) -> Plan:
    """The plan for the same model at another input size, whose tensors may have other names."""
    groups = place(master.graph), place(resized.graph)
    if len({tuple(group.convolutions for group in each) for each in groups}) > 1:
        raise OrbitrtError("the model has other layers at that size: give another --smaller")
    pairs = zip(*groups, strict=True)
    return replace(plan, ranges={new: plan.ranges[old] for old, new in pairs if old in plan.ranges})


def quantize(trials: Trials, dataset: Dataset, method: str, limits: Limits) -> Plan:
    train = shuffled(dataset.train)
    count = min(_CALIBRATION_IMAGES, (len(train) + 1) // 2)
    if trials.master.learnt_its_ranges and method == "auto":
        log.info("using the ranges that the model was trained with")
        count = min(count, _IMAGES_AFTER_QAT)
        return trials.calibrate(train[:count], ["max"])[0]
    log.info("calibrating on %d training images", count)
    plans = trials.calibrate(train[:count], METHODS if method == "auto" else [method])
    others = train[count:][:_SEARCH_IMAGES] or train
    log.info("choosing the ranges and float layers on %d other training images", len(others))
    rehearsal = Rehearsal(trials.engine, trials.backend, trials.scorer)
    return search(plans, rehearsal, others, limits, len(dataset.val))


def record_of(plan: Plan, master: Master) -> dict[str, Any]:
    """For the manifest."""
    groups = place(master.graph)
    return {
        "method": plan.method,
        "images": plan.images,
        "int8_layers": sum(len(group.convolutions) for group in plan.ranges),
        "float_layers": [
            n for group in groups if group not in plan.ranges for n in group.convolutions
        ],
    }
