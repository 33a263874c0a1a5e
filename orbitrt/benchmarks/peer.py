"""`make bench-peer`: Ultralytics against orbitrt, on the same weights, shape, cores and frames."""

import logging
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np

from orbitrt.benchmarks.contestants import Ask, Contestant, export_peer, worker
from orbitrt.data.dataset import Dataset, load_dataset
from orbitrt.data.scoring import SCORING, Scores, detect_all
from orbitrt.export.pipeline import ExportOptions, export
from orbitrt.files import sha256, write_file
from orbitrt.hardware.timer import take_turns
from orbitrt.progress import track
from orbitrt.runtime.backends import load_backend
from orbitrt.runtime.bundle import Bundle, to_json
from orbitrt.runtime.detections import Detections, Thresholds
from orbitrt.runtime.frames import read_image

log = logging.getLogger(__name__)

_FRAMES, _COLD_STARTS, _RESAMPLES = 50, 3, 400
_PARITY_SHAPES = ((640, 640), (720, 1280), (479, 641), (1200, 500))
_SETTLE_SECONDS = 0.25  # the last contestant's threads spin for a while after it stops


class Race:
    def __init__(self, dataset: Dataset, size: tuple[int, int], folder: Path) -> None:
        self._dataset, self._size, self._folder = dataset, size, folder
        self._images = [sample.image for sample in dataset.val[:_FRAMES]]

    def _start(
        self, stack: ExitStack, contestant: Contestant, conf: float = Thresholds.conf
    ) -> Ask:
        ask = stack.enter_context(worker(contestant.python, self._folder))
        ask("load", contestant.model, contestant.variant, self._size, conf)
        return ask

    def _detect(self, ask: Ask, frame: np.ndarray) -> Detections:
        image = self._folder / "frame.bmp"
        cv2.imwrite(str(image), frame)
        xyxy, scores, classes = map(np.array, ask("detect", image))
        return Detections(xyxy.reshape(-1, 4), scores, classes.astype(int))

    def speed_and_memory(
        self, contestants: Sequence[Contestant], rounds: int
    ) -> list[dict[str, Any]]:
        def turn(ask: Ask) -> list[float]:
            time.sleep(_SETTLE_SECONDS)
            return ask("time")

        with ExitStack() as stack:
            workers = {c.name: self._start(stack, c) for c in contestants}
            for ask in workers.values():
                ask("hold", self._images)
            timings = take_turns(
                {name: partial(turn, ask) for name, ask in workers.items()}, rounds
            )
            return [
                {"name": name, "p50_ms": t.p50_ms, "p99_ms": t.p99_ms, "peak_mb": peak}
                for name, t in timings.items()
                for peak in [workers[name]("peak_megabytes")]
            ]

    def cold_start(self, contestant: Contestant) -> float:
        """Seconds from starting Python to the first boxes."""
        with ExitStack() as stack:
            start = time.perf_counter()
            self._start(stack, contestant)("detect", self._images[0])
            return time.perf_counter() - start

    def accuracy(self, contestant: Contestant, class_map: np.ndarray | None) -> Scores:
        with ExitStack() as stack:
            detect = partial(self._detect, self._start(stack, contestant, SCORING.conf))
            results = detect_all(detect, self._dataset.val, class_map, contestant.name)
        return Scores(results, Thresholds.conf)

    def parity(self, first: Contestant, second: Contestant) -> dict[str, float]:
        """The largest differences between two contestants' boxes, on frames of several shapes."""
        worst = {"boxes": 0, "unmatched_frames": 0, "pixels": 0.0, "score": 0.0}
        with ExitStack() as stack:
            workers = [self._start(stack, contestant) for contestant in (first, second)]
            for image in map(read_image, self._images):
                for height, width in _PARITY_SHAPES:
                    frame = cv2.resize(image, (width, height))
                    a, b = (self._detect(ask, frame) for ask in workers)
                    if len(a) != len(b):
                        worst["unmatched_frames"] += 1
                    elif len(a):
                        worst["boxes"] += len(a)
                        worst["pixels"] = max(worst["pixels"], float(abs(a.xyxy - b.xyxy).max()))
                        worst["score"] = max(worst["score"], float(abs(a.scores - b.scores).max()))
        return worst


def _gains(scores: dict[str, Scores]) -> list[dict[str, Any]]:
    """The first's mAP less each other's, with a 95% interval from a paired bootstrap."""
    (_, ours), *others = scores.items()
    draws = ours.resampled_ap(_RESAMPLES)
    return [
        {
            "over": name,
            "map50_95": ours.ap() - theirs.ap(),
            "interval": np.nanpercentile(
                draws - theirs.resampled_ap(_RESAMPLES), (2.5, 97.5)
            ).tolist(),
        }
        for name, theirs in others
    ]


def describe(report: dict[str, Any]) -> str:
    rows, lead, parity = report["contestants"], report["lead"], report["fp32_parity"]
    return "\n".join(
        [
            f"Input {report['input']}; measured on {report['cores']} cores, {report['machine']}\n",
            "| | p50 ms | p99 ms | Peak MB | First result s | mAP50-95 |",
            "|---|---|---|---|---|---|",
            *(
                f"| {r['name']} | {r['p50_ms']:.2f} | {r['p99_ms']:.2f} | {r['peak_mb']:.0f} "
                f"| {r['cold_start_s']:.2f} | {r['map50_95']:.1f} |"
                for r in rows
            ),
            f"\n{lead['name']} against {lead['over']}: {lead['speed']:.2f}x the speed, "
            f"{lead['memory']:.2f} of the memory, first result {lead['cold_start']:.1f}x sooner.",
            *(
                f"Its mAP50-95 less that of {gain['over']}: {gain['map50_95']:+.1f} "
                f"(95% interval {gain['interval'][0]:+.1f} to {gain['interval'][1]:+.1f})."
                for gain in report["gains"]
            ),
            f"FP32 against Ultralytics ONNX, {parity['boxes']} boxes on square and other frames: "
            f"within {parity['pixels']:.3f} px and {parity['score']:.5f} in score; "
            f"{parity['unmatched_frames']} frames differ in count.\n",
        ]
    )


def prepare(
    python: Path, weights: Path, data: Path, size: tuple[int, int], out: Path
) -> tuple[Dataset, list[Contestant], list[Contestant]]:
    """Ultralytics' formats and then ours, from the same weights. They are kept for the next run."""
    dataset = load_dataset(data).held_apart()
    inputs = weights.read_bytes() + "".join(str(s.image.resolve()) for s in dataset.train).encode()
    folder = out / f"{size[0]}x{size[1]}-{sha256(inputs)[:8]}"
    peers = export_peer(python, weights, dataset, size, folder)
    if not (bundle := folder / "bundle").exists():
        export(peers[1].model, bundle, ExportOptions("int8", data, backend="openvino"))
    ours = [
        Contestant(f"orbitrt {precision.upper()}", Path(sys.executable), bundle, precision)
        for precision in ("fp32", "int8")
    ]
    return dataset, peers, ours


def compare(
    python: Path,
    weights: Path,
    data: Path,
    size: tuple[int, int],
    rounds: int,
    out: Path,
    retrained: Sequence[Path] = (),
) -> dict[str, Any]:
    """Of the `retrained` bundles, those of this size race too, and the first of them leads."""
    extras = [
        Contestant(f"orbitrt {path.name} (retrained)", Path(sys.executable), path, variant.name)
        for path in retrained
        for variant in [Bundle.open(path).variant()]
        if (variant.network.height, variant.network.width) == size
    ]
    dataset, peers, ours = prepare(python, weights, data, size, out)
    bundle, folder = ours[0].model, ours[0].model.parent
    race, everyone = Race(dataset, size, folder), [*peers, *ours, *extras]
    class_map = dataset.class_map(Bundle.open(bundle).manifest.names, agnostic=False)

    log.info("timing %d rounds of %d frames", rounds, _FRAMES)
    rows = race.speed_and_memory(everyone, rounds)
    starts = [
        [race.cold_start(contestant) for contestant in everyone]
        for _ in track(range(_COLD_STARTS), "cold starts")
    ]
    scores = {contestant.name: race.accuracy(contestant, class_map) for contestant in everyone}
    for row, seconds in zip(rows, zip(*starts, strict=True), strict=True):
        row.update(cold_start_s=median(seconds), map50_95=scores[row["name"]].ap())
    fastest = min(rows[: len(peers)], key=lambda row: row["p50_ms"])
    int8 = rows[-(len(extras) or 1)]
    report = {
        "obtained": "measured",
        "machine": load_backend("openvino").fingerprint(),
        "cores": len(os.sched_getaffinity(0)),
        "input": f"{size[0]}x{size[1]}",
        "contestants": rows,
        "lead": {
            "name": int8["name"],
            "over": fastest["name"],
            "speed": fastest["p50_ms"] / int8["p50_ms"],
            "memory": int8["peak_mb"] / fastest["peak_mb"],
            "cold_start": fastest["cold_start_s"] / int8["cold_start_s"],
        },
        "gains": _gains({c.name: scores[c.name] for c in (*extras, peers[1])}) if extras else [],
        "fp32_parity": race.parity(peers[1], ours[0]),
    }
    write_file(out / f"report-{report['input']}.json", to_json(report))
    return report
