"""Accuracy under a noisy or struck sensor, and with bits of the weights flipped."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

import cv2
import numpy as np

from orbitrt.benchmarks.review.brief import Review
from orbitrt.benchmarks.review.report import Column, Row, Table
from orbitrt.calibration.gate import Gate, Limits
from orbitrt.data.scoring import SCORING, Result, detect_all
from orbitrt.errors import EngineError
from orbitrt.runtime.backends import BuildRequest, on_the_cpu
from orbitrt.runtime.bundle import Variant
from orbitrt.runtime.detections import Detections
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.pipeline import Settings

Damage = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]

SIGMAS, FLIPS = (0.05, 0.40, 0.80), (1, 10, 100, 1000)
_IMAGES, _HOT_SHARE, _TRACKS, _LONGEST_TRACK = 48, 0.001, 20, 0.08


def gaussian_noise(
    frame: np.ndarray, white: int, rng: np.random.Generator, sigma: float
) -> np.ndarray:
    noise = rng.standard_normal(frame.shape, np.float32) * (sigma * white)
    return (frame + noise).round().clip(0, white).astype(frame.dtype)


def hot_pixels(frame: np.ndarray, white: int, rng: np.random.Generator) -> np.ndarray:
    struck = frame.copy()
    struck[rng.random(frame.shape[:2]) < _HOT_SHARE] = white
    return struck


def particle_tracks(frame: np.ndarray, white: int, rng: np.random.Generator) -> np.ndarray:
    struck, size = frame.copy(), np.array(frame.shape[1::-1])
    for _ in range(_TRACKS):
        start, reach = rng.random(2) * size, rng.uniform(-1, 1, 2) * _LONGEST_TRACK * size.max()
        ends = (tuple(point.astype(int).tolist()) for point in (start, start + reach))
        cv2.line(struck, next(ends), next(ends), (white * rng.uniform(0.5, 1),) * 4)
    return struck


def with_flipped_bits(graph: bytes, count: int, rng: np.random.Generator) -> bytes:
    """In the weights, scales and biases, each bit as likely as any other."""
    import onnx

    stored = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8)
    model, tensors = onnx.load_from_string(graph), []
    graphs = [
        model.graph,
        *(a.g for n in model.graph.node for a in n.attribute if a.name == "then_branch"),
    ]
    for each in graphs:
        # Zero points and Resize's factors are not weights: a backend compiles them into its code.
        fixed = {name for n in each.node if n.op_type == "Resize" for name in n.input}
        fixed |= {name for n in each.node if "uantizeLinear" in n.op_type for name in n.input[2:]}
        tensors += [t for t in each.initializer if t.data_type in stored and t.name not in fixed]
    ends = np.cumsum([8 * len(tensor.raw_data) for tensor in tensors])
    for bit in rng.choice(ends[-1], min(count, ends[-1]), replace=False).tolist():
        number = int(np.searchsorted(ends, bit, "right"))
        content = bytearray(tensors[number].raw_data)
        content[(bit - ends[number]) // 8] ^= 1 << bit % 8
        tensors[number].raw_data = bytes(content)
    return bytes(model.SerializeToString())


class _Trials:
    """On the CPU, since a GPU would take minutes to build each damaged engine."""

    def __init__(self, review: Review) -> None:
        assert review.dataset is not None
        self._bundle, self._backend = review.bundle, on_the_cpu(review.backend)
        self._camera, full = review.bundle.manifest.camera, review.bundle.variant().network
        self.variants = [variant for variant in review.variants.values() if variant.network == full]
        self.samples = review.dataset.val[: review.brief.frames(_IMAGES)]
        self._class_map = review.dataset.class_map(review.bundle.manifest.names, review.agnostic)
        self._plans = {
            v.name: EngineSlot(self._bundle, v, self._backend, self._camera).load().plan
            for v in self.variants
        }
        self.brightness: list[float] = []
        self._gate = Gate(
            self._run(self.variants[-1], self._plans[self.variants[-1].name], self._look), Limits()
        )

    def _look(self, frame: np.ndarray, white: int, _: np.random.Generator) -> np.ndarray:
        self.brightness.append(float(frame.mean()) / white)
        return frame

    def _run(self, variant: Variant, plan: bytes, damage: Damage | None) -> list[Result]:
        rng, settings = np.random.default_rng(0), Settings(variant.network, self._camera, SCORING)
        with closing(self._backend.open(plan, settings)) as pipeline:

            def detect(frame: np.ndarray) -> Detections:
                white = 255 if frame.dtype == np.uint8 else self._camera.white_level
                with suppress(EngineError), np.errstate(all="ignore"):  # a NaN finds nothing
                    return pipeline.submit(damage(frame, white, rng) if damage else frame)()
                return Detections.empty()

            return detect_all(detect, self.samples, self._class_map)

    def _score(self, variant: Variant, plan: bytes, damage: Damage | None = None) -> float | None:
        scores = self._gate.score(self._run(variant, plan, damage))
        return scores.ap() if scores.boxes() else None

    def damaged(self, damage: Damage | None) -> Row:
        return {v.precision: self._score(v, self._plans[v.name], damage) for v in self.variants}

    def flipped(self, count: int) -> Row:
        row: Row = {}
        for variant in self.variants:
            request = BuildRequest(variant.precision, self._camera.deep)
            route = self._backend.routes(request)[0]
            graph = self._bundle.read(variant.graphs[route.graph].file)
            graph = with_flipped_bits(graph, count, np.random.default_rng(count))
            try:
                row[variant.precision] = self._score(
                    variant, self._backend.compile(graph, route, request)
                )
            except EngineError:
                row[variant.precision] = 0.0
        return row


def measure(review: Review) -> Sequence[Table]:
    if review.dataset is None:
        return []
    trials = _Trials(review)
    signal, clean = float(np.mean(trials.brightness)), trials.damaged(None)
    damages: dict[str, tuple[float | str, Damage]] = {
        f"Gaussian noise, sigma {sigma:.2f}": (
            20 * math.log10(max(signal, 1e-6) / sigma),
            partial(gaussian_noise, sigma=sigma),
        )
        for sigma in SIGMAS
    }
    damages[f"{_HOT_SHARE:.1%} of pixels hot"] = "", hot_pixels
    damages[f"{_TRACKS} particle tracks"] = "", particle_tracks
    sensor = [{"damage": "none", "snr_db": "", **clean}]
    sensor += [
        {"damage": name, "snr_db": snr, **trials.damaged(damage)}
        for name, (snr, damage) in damages.items()
    ]
    flips = (
        [{"flips": count, **trials.flipped(count)} for count in FLIPS]
        if importlib.util.find_spec("onnx")
        else []
    )
    scores = [
        Column(v.precision, f"mAP50-95, {v.precision.upper()}", "emulated") for v in trials.variants
    ]
    images = f"On {len(trials.samples)} validation images, on the CPU."
    return [
        Table(
            "sensor",
            "A noisy or struck sensor",
            f"{images} Sigma is a share of full scale, and the SNR is the mean brightness squared "
            "over sigma squared.",
            [Column("damage", "Damage"), Column("snr_db", "SNR dB", "emulated"), *scores],
            sensor,
        ),
        Table(
            "flips",
            "Flipped bits in the weights",
            f"{images} One random draw for each cell: a single bit in an exponent can ruin a "
            "model that a hundred others spare.",
            [Column("flips", "Bits flipped"), *scores],
            [{"flips": 0, **clean}, *flips] if flips else [],
        ),
    ]
