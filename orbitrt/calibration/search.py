"""The search for the plan with the fewest float layers that keeps accuracy. Training data only."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from orbitrt.calibration.gate import Gate, Limits
from orbitrt.calibration.placement import ScaleGroup
from orbitrt.calibration.qdq import Plan
from orbitrt.data.samples import Sample
from orbitrt.data.scoring import Result
from orbitrt.progress import track
from orbitrt.runtime.boxes import iou

log = logging.getLogger(__name__)

Run = Callable[[Sequence[Plan | None], Sequence[Sample]], Iterator[list[Result]]]
"""Builds each plan's engine, or FP32's for None, and runs it over the samples."""
Distances = Callable[[Sequence[Plan], int], Iterator[float]]

_IMAGES_TO_COMPARE, _IMAGES_TO_RANK = 128, 48
_GROUPS_TO_TIGHTEN, _TIGHTER = 4, (0.7, 0.5)
_RANK_AGAIN_AFTER = 2
# A small validation set is too noisy for any plan to be sure of. So once this share of the groups
# is in float, a plan that uses no more than this share of the limits will do.
_ENOUGH_IN_FLOAT, _COMFORTABLE = 0.25, 0.5
_WORTH_COMPARING = 0.1


def disagreement(reference: Sequence[Result], results: Sequence[Result]) -> float:
    """How far each side's boxes are from their nearest on the other, in IoU plus score.

    Unlike mAP this has no thresholds to cross, so a few dozen images rank plans reliably.
    """
    total = weight = 0.0
    for first, second in zip(reference, results, strict=False):
        for ours, theirs in ((first.found, second.found), (second.found, first.found)):
            ours = ours[ours.scores > _WORTH_COMPARING]
            overlap = iou(ours.xyxy[:, None], theirs.xyxy) * (
                ours.classes[:, None] == theirs.classes
            )
            distance = 1 - overlap + np.abs(ours.scores[:, None] - theirs.scores)
            total += float(ours.scores @ distance.min(axis=1, initial=1))
            weight += float(ours.scores.sum())
    return total / max(weight, 1e-9)


def _candidates(plans: Sequence[Plan], distances: Distances) -> Iterator[Plan]:
    """Ever more careful plans. Each step's work is done only if the step before was not enough."""

    def closest(rivals: Sequence[Plan], *known: tuple[float, Plan]) -> tuple[float, Plan]:
        tried = zip(distances(rivals, _IMAGES_TO_COMPARE), rivals, strict=True)
        return min([*known, *tried], key=itemgetter(0))

    def rank(plan: Plan) -> list[ScaleGroup]:
        """Most sensitive first."""
        each = distances([plan.without([group]) for group in plan.ranges], _IMAGES_TO_RANK)
        each = track(each, "finding the sensitive layers", len(plan.ranges))
        without = dict(zip(plan.ranges, each, strict=True))
        return sorted(without, key=without.__getitem__)

    distance, plan = closest(plans)
    yield plan

    ranked = rank(plan)
    # A sensitive group usually holds faint detail under a few bright stars: clip those harder.
    for group in track([group for group in ranked if group.tensors][:_GROUPS_TO_TIGHTEN], "tuning"):
        tops = [plan.ranges[group] * factor for factor in _TIGHTER]
        tighter = [replace(plan, ranges={**plan.ranges, group: top}) for top in tops]
        distance, plan = closest(tighter, (distance, plan))
    plan, count = replace(plan, method=f"{plan.method}, tuned"), 0
    while count < len(ranked):
        yield plan.without(ranked[:count])
        if count == _RANK_AGAIN_AFTER:  # the worst groups' noise hid the order of the rest
            ranked[count:] = rank(plan.without(ranked[:count]))
        count += max(count // 3, 1)


def search(
    plans: Sequence[Plan], run: Run, samples: Sequence[Sample], limits: Limits, gate_images: int
) -> Plan:
    """Choose a plan that should also pass on `gate_images` images that it has never seen."""
    (reference,), groups = run([None], samples), len(plans[0].ranges)
    gate = Gate(reference, limits)
    gate.require_working_reference()

    def distances(rivals: Sequence[Plan], images: int) -> Iterator[float]:
        return (disagreement(reference, results) for results in run(rivals, samples[:images]))

    passing: list[tuple[float, Plan]] = []
    for plan in _candidates(plans, distances):
        verdict, in_float = gate.judge(*run([plan], samples)), groups - len(plan.ranges)
        forecast = verdict.forecast(gate_images)
        log.info(
            "  %s, %d of %d groups in float: uses %.0f%% of the limits, %.0f%% allowing for noise",
            *(plan.method, in_float, groups, 100 * max(verdict.used, 0), 100 * forecast),
        )
        if verdict.used <= 1:
            passing.append((forecast, plan))
        if forecast <= 1 or (
            in_float >= _ENOUGH_IN_FLOAT * groups and verdict.used <= _COMFORTABLE
        ):
            break
    if not passing:
        verdict.require_pass(
            "Even the most careful INT8 mix", "export as fp16, or raise --max-drop"
        )
    return min(passing, key=itemgetter(0))[1]
