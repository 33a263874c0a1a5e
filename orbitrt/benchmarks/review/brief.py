"""The engineer's question, and what both reports need in order to answer it."""

import importlib.util
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from orbitrt.benchmarks.review.flier import Flier
from orbitrt.benchmarks.review.report import Report, Row, Table, Verdict
from orbitrt.calibration.gate import Gate, Limits
from orbitrt.data.dataset import Dataset, load_dataset
from orbitrt.data.scoring import SCORING, Result, detect_all
from orbitrt.hardware import orin
from orbitrt.hardware.clocks import restore_after_a_kill
from orbitrt.hardware.diagnosis import diagnose
from orbitrt.hardware.jetson import Board, read_board
from orbitrt.hardware.power import RISE_SECONDS, Sensor, find_sensor, mean_watts
from orbitrt.runtime.backends import Backend, choose_backend
from orbitrt.runtime.bundle import Bundle, Variant
from orbitrt.runtime.detector import Detector
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.frames import read_image
from orbitrt.shipped.scenes import unpacked_scenes

log = logging.getLogger(__name__)

SYSTEM_ROOT = Path("/")
MOST_MISSED_PERCENT = 1.0
_FRAMES, _POWER_SECONDS = 16, 3.0
_SCENES_NAMES = ("spacecraft", "debris")


@dataclass(frozen=True)
class Brief:
    rate_hz: float
    deadline_ms: float
    watts: float | None
    target: orin.Target
    fit: orin.Fit
    effort: float = 1

    def frames(self, usual: int) -> int:
        return max(round(usual * self.effort), 3)


def spread(samples_ms: Sequence[float]) -> Row:
    p50, p99, worst = np.percentile(samples_ms, (50, 99, 100)).tolist()
    return {"p50_ms": p50, "p99_ms": p99, "worst_ms": worst}


@dataclass(eq=False)
class Review:
    """`dataset` is None if there is nothing that this model could be scored on."""

    bundle: Bundle
    brief: Brief
    backend: Backend
    dataset: Dataset | None
    agnostic: bool
    frames_file: Path
    about_frames: str
    board: Board | None
    sensor: Sensor | None

    def __post_init__(self) -> None:
        self.variants = {variant.name: variant for variant in self.bundle.manifest.variants}
        self.accuracy, self._layers = cache(self._accuracy), cache(self._count_layers)
        self._results = cache(self._detect_all)

    @contextmanager
    def flier(self, variants: Sequence[str]) -> Iterator[Flier]:
        with closing(Flier()) as flier:
            flier.ask(
                "load", str(self.bundle.folder), variants, self.backend.name, str(self.frames_file)
            )
            yield flier

    def watts_while(self, busy: Callable[[], object]) -> float | None:
        if self.sensor is None:
            busy()
            return None
        return mean_watts(self.sensor, busy)

    @property
    def power_seconds(self) -> float:
        return RISE_SECONDS + _POWER_SECONDS * max(self.brief.effort, 0.3) if self.sensor else 0

    def paced(
        self, flier: Flier, variant: str | None, count: int, deadline_ms: float | None = None
    ) -> Row:
        """A frame that is dropped, because the engine was busy, misses its deadline too."""
        rate, flown = self.brief.rate_hz, dict[str, Any]()
        # At a slow camera's rate it is cut short, so that a report still takes minutes.
        count = self.brief.frames(round(count * min(rate / 10, 1)))
        count = max(count, round(self.power_seconds * rate))
        watts = self.watts_while(
            lambda: flown.update(flier.ask("paced", variant, count, 1e3 / rate))
        )
        ages = np.array(flown["ages_ms"])
        in_time, answered = int((ages <= (deadline_ms or self.brief.deadline_ms)).sum()), len(ages)
        return {
            **spread(ages.tolist()),
            "frames": count,
            "missed_percent": 100 * (1 - in_time / count),
            "rate_hz": rate * answered / count,
            "watts": watts,
            "joules": watts and watts * count / rate / answered,
            "used": flown["used"],
        }

    def _detect_all(self, variant: str) -> list[Result]:
        assert self.dataset is not None
        with Detector(
            self.bundle, SCORING.conf, variant=variant, backend=self.backend.name
        ) as detector:
            class_map = self.dataset.class_map(detector.names, self.agnostic)
            return detect_all(detector, self.dataset.val, class_map, variant)

    def _accuracy(self, variant: str) -> float | None:
        """On the data if there is any, and otherwise as the export measured it."""
        if self.dataset is None:
            return (self.variants[variant].accuracy or {}).get("engine", {}).get("map50_95")
        reference = variant if self.dataset.labelled else self.bundle.variant("fp32").name
        scores = Gate(self._results(reference), Limits()).score(self._results(variant))
        return scores.ap() if scores.boxes() else None

    @property
    def about_accuracy(self) -> str:
        if self.dataset is None:
            return "mAP50-95 is as the export measured it."
        against = "their labels" if self.dataset.labelled else "FP32's own boxes"
        return f"mAP50-95 is on {len(self.dataset.val)} validation images, against {against}."

    def _count_layers(self, variant: str) -> np.ndarray | None:
        if not importlib.util.find_spec("onnx_graphsurgeon"):
            return None
        from orbitrt.export.layers import layers_of_variant

        return layers_of_variant(self.bundle, self.variants[variant])

    def predict(self, variant: str, target: orin.Target) -> orin.Prediction | None:
        """None on a Jetson, which is measured instead, and without the export extra."""
        if self.board or (layers := self._layers(variant)) is None:
            return None
        return orin.predict(layers, self.variants[variant].precision, target, self.brief.fit)

    @property
    def machine(self) -> str:
        return (
            self.board.model or "this Jetson" if self.board else "this machine, which is no Jetson"
        )

    def report(
        self, kind: Any, question: str, verdicts: list[Verdict], tables: list[Table]
    ) -> Report:
        diagnosis, brief = diagnose(SYSTEM_ROOT), self.brief
        setting = {
            "bundle": f"{self.bundle.id}, from {self.bundle.manifest.source_model['name']}",
            "frames": self.about_frames,
            "camera": f"{brief.rate_hz:g} Hz, with a deadline of {brief.deadline_ms:.4g} ms",
            "backend": self.backend.fingerprint(),
            "cores": str(len(os.sched_getaffinity(0))),
            "power sensor": self.sensor.name if self.sensor else "none",
            **diagnosis.facts(),
            **{f"trap {n}": trap for n, trap in enumerate(diagnosis.traps(), 1)},
        }
        tables = [table for table in tables if table.rows]
        where = self.bundle.id, brief.target.name, brief.deadline_ms
        return Report(1, kind, question, *where, verdicts, tables, setting)


def orin_verdict(prediction: orin.Prediction, deadline_ms: float, when: str = "") -> Verdict:
    beyond = ", or ".join(prediction.extrapolated)
    return Verdict(
        prediction.verdict(deadline_ms),
        "predicted",
        f"On {prediction.target}{when}, the engine alone takes {prediction.ms:.3g} ms "
        f"({prediction.low_ms:.3g} to {prediction.high_ms:.3g})."
        + (f" This is extrapolation: no published figure covers {beyond}." if beyond else ""),
    )


def _build(bundle: Bundle, variant: Variant, backend: Backend) -> None:
    EngineSlot(bundle, variant, backend, bundle.manifest.camera).load(build_if_slow=True)


@contextmanager
def open_review(
    folder: Path,
    brief: Brief,
    data: Path | None,
    size: tuple[int, int] | None,
    backend: str,
    *,
    agnostic: bool,
) -> Iterator[Review]:
    bundle, chosen = Bundle.open(folder), choose_backend(backend)
    restore_after_a_kill(SYSTEM_ROOT)
    with ExitStack() as stack:
        images = load_dataset(data or stack.enter_context(unpacked_scenes()))
        dataset = images.held_apart() if data or bundle.manifest.names == _SCENES_NAMES else None
        if dataset:
            dataset.class_map(bundle.manifest.names, agnostic)
        frames = [read_image(sample.image) for sample in images.val[:_FRAMES]]
        if size:
            frames = [cv2.resize(bundle.manifest.camera.develop(f), size[::-1]) for f in frames]
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "frames.npz")
        np.savez(file, *frames)
        for variant in bundle.manifest.variants:
            _build(bundle, variant, chosen)
        about = f"{frames[0].shape[1]}x{frames[0].shape[0]}, from {data or 'the scenes that ship'}"
        sensor = find_sensor(SYSTEM_ROOT, on_gpu=chosen.on_gpu)
        yield Review(
            bundle, brief, chosen, dataset, agnostic, file, about, read_board(SYSTEM_ROOT), sensor
        )
