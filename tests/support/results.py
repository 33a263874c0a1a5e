"""Scoring results made by hand."""

import numpy as np

from orbitrt import Detections
from orbitrt.data.samples import Labels
from orbitrt.data.scoring import Result


def result(found, truth):
    """`found` has rows of x1, y1, x2, y2, class, score; `truth` ends in `ignored` instead."""
    rows = np.array(found, np.float32).reshape(-1, 6)
    rows = rows[np.argsort(-rows[:, 5], kind="stable")]
    boxes = Detections(rows[:, :4], rows[:, 5], rows[:, 4].astype(np.int32))
    return Result(boxes, None if truth is None else Labels.from_rows(truth))
