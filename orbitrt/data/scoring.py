"""Boxes against labels. AP comes from faster-coco-eval; counts come from one match at IoU 0.5."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from orbitrt.data.samples import SMALL_SIDE, Labels, Sample
from orbitrt.errors import needs_extra
from orbitrt.progress import track
from orbitrt.runtime.boxes import area, iou, share_inside, to_xywh
from orbitrt.runtime.detections import Detections, Thresholds
from orbitrt.runtime.frames import naming, read_ahead, read_image

with needs_extra("eval"):
    from faster_coco_eval import COCO, COCOeval_faster

SCORING = Thresholds(conf=0.001)
# The side of a square of the same area, in frame pixels. COCO's "small" is split in two.
SIZES = {
    "tiny": (0, 16),
    "small": (16, SMALL_SIDE),
    "medium": (SMALL_SIDE, 96),
    "large": (96, 100_000),
}
MATCH_IOU = 0.5
FALSE_ALARM, IGNORED = -1, -2


@dataclass(frozen=True)
class Result:
    """One image's boxes, best first, and its labels in pixels."""

    found: Detections
    labels: Labels | None

    @classmethod
    def of(
        cls, found: Detections, sample: Sample, size: Sequence[int], class_map: np.ndarray | None
    ) -> "Result":
        """With no `class_map`, every box and label becomes class 0."""
        if class_map is None:
            found = replace(found, classes=np.zeros_like(found.classes))
        return cls(found, sample.labels_for(size[0], size[1], class_map))


def detect_all(
    detect: Callable[[np.ndarray], Detections],
    samples: Sequence[Sample],
    class_map: np.ndarray | None,
    description: str = "scoring",
) -> list[Result]:
    images = read_ahead(read_image(sample.image) for sample in samples)
    results = []
    for sample, image in zip(samples, track(images, description, len(samples)), strict=True):
        with naming(sample.image):
            results.append(Result.of(detect(image), sample, image.shape, class_map))
    return results


def match(found: Detections, labels: Labels, *, any_class: bool = False) -> np.ndarray:
    """For each box, best first, the label that it claims, or FALSE_ALARM or IGNORED."""
    alike = any_class | (found.classes[:, None] == labels.classes)
    overlap = iou(found.xyxy[:, None], labels.xyxy) * (alike & ~labels.ignored)
    inside = share_inside(found.xyxy[:, None], labels.xyxy) * (alike & labels.ignored)
    claims = np.where((inside >= MATCH_IOU).any(axis=1), IGNORED, FALSE_ALARM)
    for box in np.flatnonzero((overlap >= MATCH_IOU).any(axis=1)):
        best = overlap[box].argmax()
        if overlap[box, best] >= MATCH_IOU:
            claims[box], overlap[:, best] = best, 0
    return claims


def _as_coco(images: Sequence[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]]) -> Any:
    annotations: list[dict[str, Any]] = []
    for image, (xyxy, classes, extras) in enumerate(images):
        columns = {"bbox": to_xywh(xyxy), "area": area(xyxy), "category_id": classes, **extras}
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            fields = dict(zip(columns, row, strict=True))
            annotations.append({"id": len(annotations) + 1, "image_id": image, **fields})
    categories = sorted({annotation["category_id"] for annotation in annotations})
    return COCO(
        {
            "images": [{"id": image} for image in range(len(images))],
            "categories": [{"id": category} for category in categories],
            "annotations": annotations,
        }
    )


def _best_of_each_class(found: Detections, most: int) -> Detections:
    """COCO drops the rest itself, but only after each has been made a dictionary."""
    order = np.argsort(found.classes, kind="stable")
    classes = found.classes[order]
    return found[order[np.arange(len(order)) - np.searchsorted(classes, classes) < most]]


class Scores:
    """The figures of a set of labelled results. AP, precision and recall are in percent."""

    def __init__(self, results: Sequence[Result], conf: float, recall_steps: int = 100) -> None:
        self.pairs = [(result.found, result.labels) for result in results if result.labels]
        self.conf, self._recall_steps = conf, recall_steps

    def folds(self, count: int) -> list["Scores"]:
        """Disjoint parts, whose spread gives the sampling noise."""
        results = [Result(*pair) for pair in self.pairs]
        parts = (results[at::count] for at in range(min(count, len(results))))
        return [Scores(part, self.conf, self._recall_steps) for part in parts]

    def resampled_ap(self, count: int) -> np.ndarray:
        """mAP over bootstrap draws of the images. The draws are always the same, so they pair."""
        draws = np.random.default_rng(0).integers(len(self.pairs), size=(count, len(self.pairs)))
        sets = ([Result(*self.pairs[index]) for index in draw] for draw in draws)
        return np.array([Scores(each, self.conf, self._recall_steps).ap() for each in sets])

    @cached_property
    def claims(self) -> list[np.ndarray]:
        return [match(found, labels) for found, labels in self.pairs]

    def _per_image(self, counted: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.array(
            [
                (counted(claims) & (found.scores > self.conf)).sum()
                for claims, (found, _) in zip(self.claims, self.pairs, strict=True)
            ]
        )

    @cached_property
    def hits(self) -> int:
        return int(self._per_image(lambda claims: claims >= 0).sum())

    @cached_property
    def false_alarms(self) -> np.ndarray:
        """For each image."""
        return self._per_image(lambda claims: claims == FALSE_ALARM)

    @cached_property
    def _sides(self) -> np.ndarray:
        return np.sqrt(
            np.concatenate([area(truth.xyxy[~truth.ignored]) for _, truth in self.pairs])
        )

    def boxes(self, size: str | None = None) -> int:
        low, high = SIZES[size] if size else (0, np.inf)
        return int(((low <= self._sides) & (self._sides < high)).sum())

    @property
    def recall(self) -> float:
        return 100 * self.hits / max(self.boxes(), 1)

    @property
    def precision(self) -> float:
        return 100 * self.hits / max(self.hits + int(self.false_alarms.sum()), 1)

    @cached_property
    def _precisions(self) -> np.ndarray:
        """COCO's table: IoU threshold, recall, class, size (all, then SIZES); -1 where empty."""
        # COCO scores 100 boxes an image, which would cap the recall of a crowded frame.
        most = max(100, 2 * max(len(labels.xyxy) for _, labels in self.pairs))
        truth = _as_coco([(t.xyxy, t.classes, {"iscrowd": t.ignored * 1}) for _, t in self.pairs])
        scored = (_best_of_each_class(found, most) for found, _ in self.pairs)
        boxes = _as_coco([(f.xyxy, f.classes, {"score": f.scores}) for f in scored])
        evaluation = COCOeval_faster(
            truth, boxes, "bbox", ranges={k: [a**2, b**2] for k, (a, b) in SIZES.items()}
        )
        evaluation.params.maxDets = [most]
        evaluation.params.recThrs = np.linspace(0, 1, self._recall_steps + 1)
        evaluation.evaluate()
        evaluation.accumulate()
        return np.asarray(evaluation.eval["precision"])[..., 0]

    def ap(self, size: str | None = None, *, at_iou_50: bool = False) -> float:
        """AP averaged over classes and IoU 0.5 to 0.95. NaN if there is no box of that size."""
        if not self.boxes(size):
            return float("nan")
        table = self._precisions[: 1 if at_iou_50 else None, ..., [None, *SIZES].index(size)]
        return 100 * float(table[table >= 0].mean())

    def summary(self) -> dict[str, Any]:
        return {
            "images": len(self.pairs),
            "boxes": self.boxes(),
            "conf": self.conf,
            "precision": round(self.precision, 2),
            "recall": round(self.recall, 2),
            "false_alarms_per_frame": round(float(self.false_alarms.mean()), 4),
            "map50": round(self.ap(at_iou_50=True), 2) if self.boxes() else None,
            "map50_95": round(self.ap(), 2) if self.boxes() else None,
            "by_size": {
                size: {"boxes": count, "map50_95": round(self.ap(size), 2) if count else None}
                for size in SIZES
                for count in [self.boxes(size)]
            },
        }

    def __str__(self) -> str:
        rows = {
            f"precision at {self.conf:g}": f"{self.precision:.1f}",
            f"recall at {self.conf:g}": f"{self.recall:.1f}",
            "false alarms per frame": f"{self.false_alarms.mean():.3f}",
            "mAP50": f"{self.ap(at_iou_50=True):.1f}",
            "mAP50-95": f"{self.ap():.1f}",
        }
        for size in SIZES:
            count = self.boxes(size)
            rows[f"  {size}, {count} boxes"] = f"{self.ap(size):.1f}" if count else "-"
        lines = (f"{name:26}{value:>7}" for name, value in rows.items())
        return "\n".join([f"{len(self.pairs)} images, {self.boxes()} boxes", *lines])
