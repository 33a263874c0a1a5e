"""Each command, from starting Python to its end, beside Ultralytics' `yolo` where it has one."""

import logging
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from orbitrt.benchmarks.campaign.launching import Launched
from orbitrt.benchmarks.contestants import peer_environment
from orbitrt.benchmarks.survey.material import INPUT_SIDE, Material
from orbitrt.benchmarks.survey.table import Row
from orbitrt.errors import OrbitrtError
from orbitrt.hardware.timer import time_calls

log = logging.getLogger(__name__)

Words = Sequence[object]

_QUICK_MS, _QUICK_REPEATS, _TRAINING_SIDE = 2000, 2, 96


class Commands:
    def __init__(self, material: Material) -> None:
        self._material, self._bundle = material, material.ours.model
        # Or it would write at the top of the repository that it is installed in.
        self._project = f"project={material.folder / 'out'}"
        engine = material.peers[-1].model
        self._engine = f"model={engine}", "task=detect", f"imgsz={INPUT_SIDE}", self._project

    def _time(self, program: Words, words: Words) -> float:
        folder = self._material.folder

        def run() -> None:
            command = [*map(str, (*program, *words))]
            ended = subprocess.run(
                command, cwd=folder, env=peer_environment(folder), capture_output=True, text=True
            )
            if "is refused by the accuracy gate" in ended.stderr:  # which is an export's last step
                log.warning("timed, but %s", ended.stderr.splitlines()[-1])
            elif ended.returncode:
                raise OrbitrtError(f"{' '.join(command)} failed: {ended.stderr[-300:]}")
            shutil.rmtree(folder / "out", ignore_errors=True)

        times = time_calls(run, 1, 0)
        return min(times + time_calls(run, _QUICK_REPEATS * (times[0] < _QUICK_MS), 0))

    def _row(self, job: str, size: str, amount: float, ours: Words, theirs: Words = ()) -> Row:
        ms = self._time((sys.executable, "-m", "orbitrt"), ours)
        if not theirs:
            return Row(f"`{job}`", size, amount, ms)
        yolo = self._material.peers[0].python.with_name("yolo")
        return Row(f"`{job}`", size, amount, ms, "`yolo`", self._time([yolo], theirs))

    def _over_datasets(self, split: str) -> Iterator[tuple[str, int, Path]]:
        count = len(getattr(self._material.dataset, split))
        return ((f"{n * count} images", n, folder) for n, folder in self._material.datasets.items())

    def running(self) -> Iterator[Row]:
        bundle, material, row = self._bundle, self._material, self._row
        predict = "predict", *self._engine, "save=False"
        yield row("--help", "", 0, ["--help"], ["help"])
        yield row("doctor", "", 0, ["doctor"], ["checks"])
        yield row("build", "", 0, ["build", bundle])
        for side in (256, 4096):
            image = material.saved(material.frame(side), "frame.jpg")
            ours, theirs = ["detect", bundle, image], [*predict, f"source={image}"]
            yield row("detect", f"one of {side}²", 0, ours, theirs)
        for size, times, data in self._over_datasets("val"):
            source = f"source={data / 'val'}"
            yield row("detect", size, times, ["detect", bundle, data / "val"], [*predict, source])
        for size, times, data in self._over_datasets("val"):
            ours = ["track", bundle, data / "val", "--fps", 30]
            theirs = ["track", *predict[1:], f"source={data / 'val'}", "tracker=bytetrack.yaml"]
            yield row("track", size, times, ours, theirs)
        for size, times, data in self._over_datasets("val"):
            theirs = ["val", *self._engine, f"data={data / 'data.yaml'}"]
            yield row("eval", size, times, ["eval", bundle, "--data", data], theirs)
        service = Launched(bundle, material.folder)
        (ms,) = time_calls(service.__enter__, 1, 0)
        service.__exit__()
        yield Row("`serve`", "until it is ready", 0, ms)
        yield row("results", "", 0, ["results", service.state / "log"])

    def making(self) -> Iterator[Row]:
        material, row = self._material, self._row
        checkpoint = shutil.copy(material.peers[0].model, material.folder)
        export = "export", material.peers[1].model, "--out", "out"
        peer = "export", f"model={checkpoint}", "format=openvino", f"imgsz={INPUT_SIDE}"
        yield row("export --precision fp32", "", 0, [*export, "--precision", "fp32"], peer)
        for size, times, data in self._over_datasets("train"):
            theirs = [*peer, "quantize=8", f"data={data / 'data.yaml'}"]
            yield row("export", size, times, [*export, "--data", data], theirs)
        plan = "--data", material.datasets[1], "--speedup", 2, "--plan", "--out", "out"
        yield row("compress --plan", "", 0, ["compress", material.peers[1].model, *plan])

    def training(self) -> Iterator[Row]:
        """An epoch on small pictures, so that the handling of the data shows."""
        short = "--epochs", 1, "--imgsz", _TRAINING_SIDE, "--out", "out"
        peer = "train", "model=yolov8n.yaml", "epochs=1", f"imgsz={_TRAINING_SIDE}", "device=cpu"
        for size, times, data in self._over_datasets("train"):
            ours = ["train", "--model", "yolov8n", "--data", data, *short]
            theirs = [*peer, self._project, f"data={data / 'data.yaml'}"]
            yield self._row("train", size, times, ours, theirs)

    def others(self) -> Iterator[Row]:
        bundle, row = self._bundle, self._row
        for count in (20, 200):
            render = "render", "--imgsz", 320, "--count", count, "--val", 0, "--out", "out"
            yield row("render", f"{count} frames", count, render)
        yield row("predict", "", 0, ["predict", bundle])
        yield row("fit-orin", "", 0, ["fit-orin", "--out", "fit.json"])
        yield row(
            "bench --effort 0.1", "", 0, ["bench", bundle, "--effort", 0.1, "--out", "report"]
        )
        yield row("compare", "", 0, ["compare", "report", "report"])
        yield row("capture", "one scene", 0, ["capture", bundle, "--out", "out"])
        for paths in (50, 500):
            forecast = "train-forecast", "--paths", paths, "--epochs", 5, "--out", "out"
            yield row("train-forecast --epochs 5", f"{paths} paths", paths, forecast)
