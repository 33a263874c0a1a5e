"""Calibrating a master on training images, and choosing its INT8 plan."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from orbitrt.calibration.gate import Limits
from orbitrt.calibration.placement import place
from orbitrt.calibration.qdq import Plan
from orbitrt.calibration.search import search
from orbitrt.calibration.statistics import METHODS, observe
from orbitrt.data.dataset import Dataset, shuffled
from orbitrt.data.samples import Sample
from orbitrt.data.scoring import Result
from orbitrt.errors import OrbitrtError
from orbitrt.export import graphs
from orbitrt.export.checking import Scorer
from orbitrt.export.master import Master
from orbitrt.progress import track
from orbitrt.runtime.backends import Backend, BuildRequest
from orbitrt.runtime.letterbox import Preprocessor

log = logging.getLogger(__name__)

_CALIBRATION_IMAGES, _SEARCH_IMAGES = 128, 600


@dataclass(frozen=True)
class Trials:
    """Runs the master, or a plan of it, on the CPU before there is any bundle."""

    master: Master
    scorer: Scorer
    backend: Backend

    def __call__(self, plan: Plan | None, samples: Sequence[Sample]) -> list[Result]:
        request = BuildRequest("int8" if plan else "fp32", self.scorer.camera.deep)
        route = self.backend.routes(request)[0]
        graph = graphs.derive(self.master, route.graph, request.precision, self.scorer.camera, plan)
        return self.scorer.run(self.backend, self.backend.compile(graph, route, request), samples)


def quantize(
    trials: Trials, dataset: Dataset, method: str, limits: Limits
) -> tuple[Plan, dict[str, Any]]:
    """The plan, and the manifest's record of it."""
    master, train = trials.master, shuffled(dataset.train)
    groups = place(master.graph)
    if not any(group.tensors for group in groups):
        raise OrbitrtError("the model has no convolutions that could run in INT8: export as fp16")
    count = min(_CALIBRATION_IMAGES, (len(train) + 1) // 2)
    log.info("calibrating on %d training images", count)
    images = [sample.image for sample in train[:count]]
    statistics = observe(
        master.graph, groups, images, Preprocessor(master.network, trials.scorer.camera)
    )
    methods = METHODS if method == "auto" else (method,)
    plans = [statistics.plan(each) for each in track(methods, "choosing ranges")]
    if given := master.given_ranges:
        ranges = {
            group: max((given[name] for name in group.tensors if name in given), default=top)
            for group, top in plans[0].ranges.items()
        }
        plans.insert(0, replace(plans[0], method="the model's own ranges", ranges=ranges))

    others = train[count:][:_SEARCH_IMAGES] or train
    log.info("choosing the ranges and float layers on %d other training images", len(others))
    plan = search(plans, trials, others, limits, len(dataset.val))
    return plan, {
        "method": plan.method,
        "images": count,
        "int8_layers": sum(len(group.convolutions) for group in plan.ranges),
        "float_layers": [
            n for group in groups if group not in plan.ranges for n in group.convolutions
        ],
    }
