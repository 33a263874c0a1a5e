"""The predictor's constants by least squares, and its errors on what was held out."""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter

import msgspec
import numpy as np
from scipy.optimize import least_squares

from orbitrt.benchmarks.orin.published import Point
from orbitrt.hardware.orin import Constants, Coverage, Fit, engine_ms, products

Predictor = Callable[[Point], float]
Model = Callable[[np.ndarray], Predictor]

# Errors past this, in the logarithm, count less than their square: some figures will be wrong.
_OUTLIER, _PULL_TO_START, _WEIGHT_OF_OURS = 0.1, 0.02, 3.0
_ROOFLINE_START = np.array(msgspec.structs.astuple(Constants()))
_FLOPS_START = np.array([1.0, 1.0, 0.5, 0.3])


def _roofline(values: np.ndarray) -> Predictor:
    constants = Constants(*values.tolist())
    return lambda point: engine_ms(point.layers, point.precision, point.target, constants)


def _flops_alone(values: np.ndarray) -> Predictor:
    """A fixed time, and one for each FLOP in each precision, both at the GPU's clock."""
    fixed, rates = values[0], dict(zip(("fp32", "fp16", "int8"), values[1:], strict=True))
    return lambda p: (
        (fixed + rates[p.precision] * products(p.layers).sum() / 1e9) * 1020 / p.target.gpu_mhz
    )


def _solve(
    model: Model, start: np.ndarray, points: Sequence[Point]
) -> tuple[np.ndarray, Predictor]:
    """Also fitted: what each way of timing adds, and how much slower TensorRT 8 is."""
    ways = sorted({point.timed for point in points} - {"engine"})
    # Rows from one source are not independent, so a hundred count as ten.
    sizes = Counter(point.source for point in points)
    weights = np.array(
        [sizes[p.source] ** -0.25 * (_WEIGHT_OF_OURS if p.is_ours else 1) for p in points]
    )
    measured, count = np.array([point.ms for point in points]), len(start)

    def predictor(x: np.ndarray) -> Predictor:
        engine, added = (
            model(start * np.exp(x[:count])),
            dict(zip(ways, x[count + 1 :], strict=True)),
        )
        return lambda p: engine(p) * np.exp(x[count] * p.is_tensorrt_8) + added.get(p.timed, 0)

    def residuals(x: np.ndarray) -> np.ndarray:
        errors = np.log(list(map(predictor(x), points)) / measured)
        softened = errors / (1 + (errors / _OUTLIER) ** 2) ** 0.25
        return np.r_[weights * softened, _PULL_TO_START * x]

    least = np.r_[np.full(count + 1, -np.inf), np.zeros(len(ways))]
    first = np.r_[np.zeros(count + 1), np.full(len(ways), 0.1)]
    x = least_squares(residuals, first, bounds=(least, np.inf), ftol=1e-4).x
    return start * np.exp(x[:count]), predictor(x)


def _held_out(model: Model, start: np.ndarray, points: Sequence[Point], by: str) -> np.ndarray:
    group, errors = attrgetter(by), np.empty(len(points))
    for held in {group(point) for point in points}:
        _, predict = _solve(model, start, [point for point in points if group(point) != held])
        for number, point in enumerate(points):
            if group(point) == held:
                errors[number] = abs(predict(point) / point.ms - 1)
    return errors


def validate(points: Sequence[Point]) -> dict[str, dict[str, tuple[float, float]]]:
    is_int8 = np.array([point.precision == "int8" for point in points])
    table: dict[str, dict[str, tuple[float, float]]] = {}
    models = {"roofline": (_roofline, _ROOFLINE_START), "FLOPs alone": (_flops_alone, _FLOPS_START)}
    for by in ("family", "source"):
        for name, (model, start) in models.items():
            errors = _held_out(model, start, points, by)
            for row, chosen in ((by, errors), (f"{by}, INT8 alone", errors[is_int8])):
                median, worst_tenth = np.percentile(chosen, (50, 90)).round(4).tolist()
                table.setdefault(row, {})[name] = median, worst_tenth
    return table


def fit(points: Sequence[Point], errors: dict[str, dict[str, tuple[float, float]]]) -> Fit:
    """`errors` is from `validate`. The band widens if the user's own points miss by more."""
    values, predict = _solve(_roofline, _ROOFLINE_START, points)
    misses = [abs(predict(point) / point.ms - 1) for point in points if point.is_ours]
    band = max(errors["family"]["roofline"][1], *misses, 0)
    covered = {Coverage(p.precision, p.target.sms, p.target.bus_bytes, p.is_ours) for p in points}
    return Fit(
        format_version=1,
        constants=Constants(*(float(f"{value:.4g}") for value in values)),
        band=round(min(float(band), 0.9), 4),
        covered=sorted(covered, key=msgspec.structs.astuple),
        least_gpu_mhz=min(point.target.gpu_mhz for point in points),
        least_memory_mhz=min(point.target.memory_mhz for point in points),
        errors=errors,
    )
