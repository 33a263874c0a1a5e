"""The search for the plan with the fewest float layers that keeps accuracy. Training data only."""

import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from orbitrt.calibration.gate import Gate, Limits, Verdict
from orbitrt.calibration.placement import ScaleGroup
from orbitrt.calibration.qdq import Plan
from orbitrt.data.samples import Sample
from orbitrt.data.scoring import Result
from orbitrt.progress import track
from orbitrt.runtime.boxes import iou

log = logging.getLogger(__name__)

Run = Callable[[Plan | None, Sequence[Sample]], list[Result]]
"""Builds a plan's engine, or FP32's for None, and runs it over the samples."""

# Validation has sampling noise of its own, so the search leaves it this share of each limit.
MARGIN = 0.5
_IMAGES_TO_COMPARE_METHODS, _IMAGES_TO_RANK_LAYERS = 192, 48
_WORTH_COMPARING = 0.1


def disagreement(reference: Sequence[Result], results: Sequence[Result]) -> float:
    """How far each side's boxes are from their nearest on the other, in IoU plus score.

    Unlike mAP this has no thresholds to cross, so a few dozen images rank plans reliably.
    """
    total = weight = 0.0
    for first, second in zip(reference, results, strict=False):
        for ours, theirs in ((first.found, second.found), (second.found, first.found)):
            ours = ours[ours.scores > _WORTH_COMPARING]
            overlap = iou(ours.xyxy[:, None], theirs.xyxy) * (ours.classes[:, None] == theirs.classes)
            distance = 1 - overlap + np.abs(ours.scores[:, None] - theirs.scores)
            total += float(ours.scores @ distance.min(axis=1, initial=1))
            weight += float(ours.scores.sum())
    return total / max(weight, 1e-9)


def _float_counts(groups: int) -> Iterator[int]:
    count = 1
    while count < groups:
        yield count
        count += max(count // 3, 1)


def search(plans: Sequence[Plan], run: Run, samples: Sequence[Sample], limits: Limits) -> Plan:
    reference = run(None, samples)
    gate = Gate(reference, limits)
    gate.require_working_reference()

    def distance(plan: Plan, images: int) -> float:
        return disagreement(reference, run(plan, samples[:images]))

    distances = [distance(plan, _IMAGES_TO_COMPARE_METHODS) for plan in plans]
    for plan, value in zip(plans, distances, strict=True):
        log.info("  %s: differs from FP32 by %.3f", plan.method, value)
    closest = plans[int(np.argmin(distances))]

    def candidates() -> Iterator[Plan]:
        yield closest
        gain: dict[ScaleGroup, float] = {
            group: distance(closest.without([group]), _IMAGES_TO_RANK_LAYERS)
            for group in track(closest.ranges, "finding the sensitive layers")
        }
        ranked = sorted(gain, key=gain.__getitem__)
        for count in _float_counts(len(ranked)):
            yield closest.without(ranked[:count])

    tried: list[tuple[Verdict, Plan]] = []
    for plan in candidates():
        verdict = gate.judge(run(plan, samples))
        log.info(
            "  %s with %d of %d groups in float: %.0f%% of the limits on %d training images",
            plan.method,
            len(closest.ranges) - len(plan.ranges),
            len(closest.ranges),
            100 * max(verdict.used, 0),
            len(samples),
        )
        if verdict.used <= 1 - MARGIN:
            return plan
        tried.append((verdict, plan))
    verdict, plan = min(tried, key=lambda pair: pair[0].used)
    verdict.require_pass("Every INT8 mix", "export as fp16, or raise --max-drop")
    return plan
