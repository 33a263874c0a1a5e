"""A user's own models and board measurements, in the predictor's terms."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from orbitrt.benchmarks.orin.published import Point
from orbitrt.benchmarks.review.report import Report
from orbitrt.errors import OrbitrtError
from orbitrt.export.layers import count_layers, layers_of_variant
from orbitrt.hardware.orin import target_named
from orbitrt.runtime.bundle import Bundle


def layers_of(model: Path, size: tuple[int, int] | None) -> np.ndarray:
    if not model.is_dir():
        from orbitrt.export.master import load_master  # slow, since it loads torch

        return count_layers(load_master(model, size).graph)
    bundle = Bundle.open(model)
    for variant in bundle.manifest.variants:
        if size in (None, (variant.network.height, variant.network.width)):
            return layers_of_variant(bundle, variant)
    raise OrbitrtError(f"{model}: it has no variant of that size: give the model itself")


def measured_points(reports: Sequence[Path], bundles: Sequence[Path]) -> list[Point]:
    """Back-to-back times, at the clocks that the board had then."""
    by_id, points = {each.id: each for each in map(Bundle.open, bundles)}, []
    for path in reports:
        report = Report.load(path)
        rows = [row for table in report.tables for row in table.rows if "board_gpu_mhz" in row]
        if not rows:
            raise OrbitrtError(f"{path}: it was not measured on a Jetson's GPU")
        if (bundle := by_id.get(report.bundle)) is None:
            raise OrbitrtError(f"{path}: it timed bundle {report.bundle}: give that with --bundle")
        for row in rows:
            variant = bundle.variant(row["variant"])
            target = target_named(report.target).at(row["board_gpu_mhz"], row["board_memory_mhz"])
            layers = layers_of_variant(bundle, variant)
            points.append(
                Point(
                    layers, variant.precision, target, row["p50_ms"], "ours", "ours", is_ours=True
                )
            )
    return points
