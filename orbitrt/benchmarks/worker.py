"""One contestant of the peer benchmark, in a process of its own.

Run as a script by either environment's Python, so it imports nothing that both do not have until
it knows which it is in. It answers each line of JSON on standard input with one of its own.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

Predict = Callable[[Any], tuple[np.ndarray, np.ndarray, np.ndarray]]


def _ultralytics(model: str, size: list[int], conf: float) -> Predict:
    from ultralytics import YOLO

    yolo = YOLO(model, task="detect")

    def predict(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        result = yolo.predict(frame, imgsz=size, conf=conf, rect=False, device="cpu", verbose=False)
        rows = result[0].boxes.data.numpy()
        return rows[:, :4], rows[:, 4], rows[:, 5]

    return predict


def _orbitrt(bundle: str, variant: str, conf: float) -> Predict:
    from orbitrt import Detector

    detector = Detector(bundle, conf, variant=variant, backend="openvino")

    def predict(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        found = detector(frame)
        return found.xyxy, found.scores, found.classes

    return predict


class Worker:
    predict: Predict
    frames: list[Any]

    def export(self, weights: str, to: str, options: dict[str, Any]) -> None:
        from ultralytics import YOLO

        shutil.move(YOLO(weights).export(**options), to)

    def export_untrained(self, name: str, to: str) -> None:
        os.chdir(Path(to).parent)  # it writes where it runs
        self.export(f"{name}.yaml", to, {"format": "onnx"})

    def train_ultralytics(
        self, data: str, out: str, side: int, epochs: int, batch: int
    ) -> list[float]:
        """Each epoch's images a second, without its validation and saving."""
        from ultralytics import YOLO

        model, rates = YOLO("yolov8n.yaml"), []
        starts: list[float] = []

        def record(trainer: Any) -> None:
            rates.append(len(trainer.train_loader.dataset) / (time.perf_counter() - starts[-1]))

        model.add_callback("on_train_epoch_start", lambda _: starts.append(time.perf_counter()))
        model.add_callback("on_train_epoch_end", record)
        recipe = {"optimizer": "AdamW", "lr0": 0.002, "close_mosaic": 0, "device": "cpu"}
        quiet = {"val": False, "plots": False, "project": out}
        model.train(data=data, imgsz=side, epochs=epochs, batch=batch, **recipe, **quiet)
        return rates

    def train_orbitrt(self, data: str, out: str, side: int, epochs: int, batch: int) -> list[float]:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from orbitrt.training.detector import Recipe, train

        model = train(Recipe("yolov8n", (side, side), epochs, batch), Path(data), Path(out))
        history = json.loads(model.with_name("history.json").read_text())
        return [epoch["images a second"] for epoch in history]

    def load(self, model: str, variant: str | None, size: list[int], conf: float) -> None:
        self.predict = (
            _orbitrt(model, variant, conf) if variant else _ultralytics(model, size, conf)
        )

    def hold(self, images: list[str]) -> None:
        self.frames = [cv2.imread(image) for image in images]

    def time(self) -> list[float]:
        samples = []
        for frame in self.frames[:5] + self.frames:  # the first calls wake the threads up
            start = time.perf_counter()
            self.predict(frame)
            samples.append((time.perf_counter() - start) * 1e3)
        return samples[-len(self.frames) :]

    def detect(self, image: str) -> list[Any]:
        return [array.tolist() for array in self.predict(cv2.imread(image))]

    def peak_megabytes(self) -> float:
        # Not getrusage, whose peak includes the parent's at the time of the fork.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # whatever the libraries print must not reach the answers
        worker = Worker()
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
