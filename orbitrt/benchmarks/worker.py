"""One contestant of the peer benchmark, in a process of its own.

Run as a script by either environment's Python, so it imports nothing that both do not have until
it knows which it is in. It answers each line of JSON on standard input with one of its own.
"""

import itertools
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


_MOST_BOXES = 1024


def _ultralytics(model: str, size: list[int], conf: float, iou: float) -> Predict:
    from ultralytics import YOLO

    yolo, limits = YOLO(model, task="detect"), {"conf": conf, "iou": iou, "max_det": _MOST_BOXES}

    def predict(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        result = yolo.predict(frame, imgsz=size, rect=False, device="cpu", verbose=False, **limits)
        rows = result[0].boxes.data.numpy()
        return rows[:, :4], rows[:, 4], rows[:, 5]

    return predict


def _sahi(model: str, size: list[int], conf: float) -> Predict:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    detector = AutoDetectionModel.from_pretrained(
        "ultralytics", model, confidence_threshold=conf, device="cpu", image_size=size[0]
    )
    tiles = {"slice_height": size[0], "slice_width": size[1], "verbose": 0}

    def predict(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        result = get_sliced_prediction(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), detector, **tiles)
        found = result.object_prediction_list
        rows = np.reshape(
            [[*f.bbox.to_xyxy(), f.score.value, f.category.id] for f in found], (-1, 6)
        )
        return rows[:, :4], rows[:, 4], rows[:, 5]

    return predict


def _orbitrt(bundle: str, variant: str, conf: float, iou: float, tile: bool) -> Predict:
    from orbitrt import Detector

    detector = Detector(bundle, conf, iou, tile=tile, variant=variant, backend="openvino")

    def predict(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        found = detector(frame)
        return found.xyxy, found.scores, found.classes

    return predict


def _bytetrack() -> Callable[[np.ndarray], Any]:
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers import BYTETracker
    from ultralytics.utils import YAML, IterableSimpleNamespace, checks

    tracker = BYTETracker(IterableSimpleNamespace(**YAML.load(checks.check_yaml("bytetrack.yaml"))))

    def update(xyxy: np.ndarray) -> Any:
        rows = np.hstack([xyxy, np.tile([0.9, 0], (len(xyxy), 1))])
        return tracker.update(Boxes(rows, (4096, 4096)))

    return update


def _our_tracker() -> Callable[[np.ndarray], Any]:
    from orbitrt.tracking.tracker import Tracker

    tracker, numbers = Tracker(), itertools.count()
    return lambda xyxy: tracker.update(xyxy, next(numbers) / 30)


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

    def load(
        self,
        model: str,
        variant: str | None,
        size: list[int],
        conf: float,
        iou: float = 0.7,
        how: str = "whole",
    ) -> None:
        if variant:
            self.predict = _orbitrt(model, variant, conf, iou, how == "tiled")
        else:
            is_whole = how == "whole"
            self.predict = (
                _ultralytics(model, size, conf, iou) if is_whole else _sahi(model, size, conf)
            )

    def load_tracker(self, boxes: str, is_ours: bool) -> None:
        """Each call then takes the next frame's boxes."""
        update, coming = _our_tracker() if is_ours else _bytetrack(), iter(np.load(boxes))
        self.predict, self.frames = lambda _: update(next(coming)), [None] * 10

    def hold(self, images: list[str]) -> None:
        self.frames = [cv2.imread(image) for image in images]

    def time(self, warm_up: int = 5) -> list[float]:
        samples = []
        for frame in self.frames[:warm_up] + self.frames:  # the first calls wake the threads up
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
