"""The accuracy gate: an engine against the FP32 model on the same images."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from orbitrt.data.samples import Labels
from orbitrt.data.scoring import SIZES, Result, Scores
from orbitrt.errors import GateError, OrbitrtError
from orbitrt.runtime.detections import Thresholds

MIN_BOXES_PER_SIZE = 50
_FOLDS = 20
_STANDARD_ERRORS, _ONE_SIDED_95 = 2, 1.645
# Without labels, FP32's boxes this near the threshold (as a share of it) count neither way.
_UNDECIDED = 0.2
# The least that FP32 must find for a comparison to mean anything.
_MIN_RECALL, _MIN_BOXES, _MIN_BOXES_PER_IMAGE = 5.0, 5, 0.02


@dataclass(frozen=True)
class Limits:
    """The most that may be lost, in points, with recall and false alarms counted above `conf`."""

    max_drop: float = 1.0
    max_recall_drop: float = 2.0
    conf: float = Thresholds.conf

    def __post_init__(self) -> None:
        if not (0 <= self.max_drop <= 100 and 0 <= self.max_recall_drop <= 100):
            raise OrbitrtError("--max-drop and --max-recall-drop are points: give 0 to 100")
        Thresholds(conf=self.conf)


@dataclass(frozen=True)
class Check:
    """One comparison. `loss` is None where there was too little to check."""

    name: str
    fp32: float | None = None
    engine: float | None = None
    loss: float | None = None
    limit: float | None = None
    noise: float = 0.0
    """The standard error of the loss, where the limit does not allow for it already."""

    @property
    def used(self) -> float:
        """The share of the limit that the loss takes up."""
        return (self.loss or 0) / max(self.limit or 0, 1e-9)

    def __str__(self) -> str:
        if self.loss is None:
            return f"{self.name}: not checked (under {MIN_BOXES_PER_SIZE} boxes)"
        return (
            f"{self.name}: {self.fp32:.2f} -> {self.engine:.2f}, "
            f"{'worse' if self.loss > 0 else 'better'} by {abs(self.loss):.2f} "
            f"(limit {self.limit:.2f}){'' if self.used <= 1 else ' FAILED'}"
        )


@dataclass(frozen=True)
class Verdict:
    checks: Sequence[Check]
    record: dict[str, Any]

    @property
    def used(self) -> float:
        return max(check.used for check in self.checks)

    def forecast(self, images: int) -> float:
        """The share of the limits in use, plus the noise of this set and of one of `images`."""
        spread = _ONE_SIDED_95 * math.sqrt(1 + self.record["engine"]["images"] / images)
        return max(
            replace(check, loss=max(check.loss or 0, 0) + spread * check.noise).used
            for check in self.checks
        )

    def require_pass(self, what: str, mend: str) -> None:
        if failed := [str(check) for check in self.checks if check.used > 1]:
            raise GateError(f"{what} is refused by the accuracy gate ({'; '.join(failed)}): {mend}")


def _standard_error(samples: Sequence[float] | np.ndarray) -> float:
    finite = [value for value in samples if math.isfinite(value)]
    return float(np.std(finite, ddof=1) / math.sqrt(len(finite))) if len(finite) > 1 else 0.0


class Gate:
    """Holds FP32's results. Without labels, FP32's own boxes above `conf` are taken as true."""

    def __init__(
        self, reference: Sequence[Result], limits: Limits, *, retrained: bool = False
    ) -> None:
        self.limits, self._retrained = limits, retrained
        self.labelled = reference[0].labels is not None
        # A retrained model draws other edges, and only labels could say whose are better.
        at_iou_50 = retrained and not self.labelled
        self.metric = "AP50" if at_iou_50 else "mAP50-95"
        self.ap = partial(Scores.ap, at_iou_50=at_iou_50)
        self._labels = [result.labels or self._own_labels(result) for result in reference]
        self._fp32 = self.score(reference)
        self._fp32_folds = self._fp32.folds(_FOLDS)

    def _own_labels(self, result: Result) -> Labels:
        conf = self.limits.conf
        band = _UNDECIDED * min(conf, 1 - conf)
        found = result.found[result.found.scores > conf - band]
        return Labels(found.xyxy, found.classes, ignored=found.scores <= conf + band)

    @property
    def scored_against(self) -> str:
        return "the labels" if self.labelled else "the FP32 model's own boxes (there are no labels)"

    def score(self, results: Sequence[Result]) -> Scores:
        paired = [Result(r.found, labels) for r, labels in zip(results, self._labels, strict=True)]
        # FP32 recalls all of its own boxes, so on COCO's 100 steps of recall the first box missed
        # would cost a whole point, however many there are.
        return Scores(paired, self.limits.conf, 100 if self.labelled else 2000)

    def require_working_reference(self) -> None:
        fp32, images = self._fp32, len(self._labels)
        too_few = max(min(_MIN_BOXES, images), _MIN_BOXES_PER_IMAGE * images)
        if fp32.recall < _MIN_RECALL or fp32.hits < (1 if self.labelled else too_few):
            of_labels = f" of {fp32.boxes()} labelled" if self.labelled else ""
            raise GateError(
                f"FP32 itself finds next to nothing ({fp32.hits}{of_labels} objects in {images} "
                "images), so no loss could show: check that the data, the labels and the camera "
                "settings suit this model"
            )

    def judge(self, results: Sequence[Result]) -> Verdict:
        fp32, limits = self._fp32, self.limits
        engine = self.score(results)
        folds = engine.folds(_FOLDS)

        def fall(name: str, figure: Callable[[Scores], float], limit: float) -> Check:
            pairs = zip(self._fp32_folds, folds, strict=True)
            noise = _standard_error([figure(before) - figure(after) for before, after in pairs])
            before, after = figure(fp32), figure(engine)
            return Check(name, before, after, round(before - after, 6), limit, noise)

        checks = [
            fall(self.metric, self.ap, limits.max_drop),
            fall(f"recall at {limits.conf:g}", attrgetter("recall"), limits.max_recall_drop),
        ]
        for size in SIZES:
            check = Check(f"{self.metric} of {size} objects")
            if fp32.boxes(size) >= MIN_BOXES_PER_SIZE:
                check = fall(check.name, partial(self.ap, size=size), 0)
                limit = 2 * limits.max_drop + _STANDARD_ERRORS * check.noise
                check = replace(check, limit=limit, noise=0)
            checks.append(check)

        before, after = float(fp32.false_alarms.mean()), float(engine.false_alarms.mean())
        noise = _standard_error(engine.false_alarms - fp32.false_alarms)
        # A tenth more, and one for every 50 frames or, where frames are crowded, 50 objects.
        allowed = 0.1 * before + 0.02 * max(fp32.hits / len(results), 1) + _STANDARD_ERRORS * noise
        checks.append(Check("false alarms per frame", before, after, after - before, allowed))

        record = {
            "scored_against": self.scored_against,
            "fp32_is": "the model before retraining" if self._retrained else "this model",
            "limits": asdict(limits),
            "fp32": fp32.summary(),
            "engine": engine.summary(),
            "checks": [asdict(check) for check in checks],
        }
        return Verdict(checks, record)
