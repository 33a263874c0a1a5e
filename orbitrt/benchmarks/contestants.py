"""The peer benchmark's contestants: their exports, and their worker processes."""

import json
import logging
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orbitrt.data.dataset import Dataset, shuffled
from orbitrt.data.samples import Sample
from orbitrt.data.yolo import write_labels
from orbitrt.errors import OrbitrtError
from orbitrt.files import write_file
from orbitrt.runtime.frames import read_image

log = logging.getLogger(__name__)

Ask = Callable[..., Any]

_CALIBRATION_IMAGES = 300  # the least that Ultralytics recommends
# CI switches off the telemetry in OpenVINO and NNCF.
_OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "CI": "true", "NNCF_CI": "1"}


@dataclass(frozen=True)
class Contestant:
    name: str
    python: Path
    model: Path
    variant: str | None = None
    """Set for orbitrt's engines."""


def peer_environment(folder: Path) -> dict[str, str]:
    return {**os.environ, **_OFFLINE, "YOLO_CONFIG_DIR": str(folder.absolute())}


@contextmanager
def worker(python: Path, folder: Path) -> Iterator[Ask]:
    """Start `worker.py`, and yield a function that calls its methods."""
    log_path = folder / "workers.log"
    with (
        log_path.open("a") as log_file,
        subprocess.Popen(
            [python, "-I", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
            env=peer_environment(folder),
        ) as process,
    ):

        def ask(*call: Any) -> Any:
            assert process.stdout is not None
            print(json.dumps(call, default=str), file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise OrbitrtError(f"a benchmark worker failed in {call[0]}: see {log_path}")
            return json.loads(answer)

        yield ask


def copy_as_one_class(samples: Sequence[Sample], folder: Path) -> None:
    """To where Ultralytics may write its cache."""
    folder.mkdir(parents=True)
    for index, sample in enumerate(samples):
        shutil.copyfile(sample.image, folder / f"{index}{sample.image.suffix}")
        height, width = read_image(sample.image).shape[:2]
        if (labels := sample.labels_for(height, width, None)) is None:
            raise OrbitrtError(f"{sample.image}: this benchmark needs labels, and it has none")
        write_labels(folder / f"{index}.txt", labels, height, width)


def export_peer(
    python: Path, weights: Path, dataset: Dataset, size: tuple[int, int], folder: Path
) -> list[Contestant]:
    """Have Ultralytics export its own formats, calibrating on training images. Kept for reuse."""
    images, checkpoint = folder / "calibration" / "images", folder / "peer.pt"
    images.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(weights, checkpoint)  # Ultralytics writes beside what it reads
    for index, sample in enumerate(shuffled(dataset.train)[:_CALIBRATION_IMAGES]):
        shutil.copyfile(sample.image, images / f"{index}{sample.image.suffix}")
    config = images.with_name("data.yaml")
    where = str(images.absolute())
    write_file(config, json.dumps({"train": where, "val": where, "names": ["any"]}).encode())

    formats: dict[str, tuple[str, dict[str, Any]]] = {
        "ONNX": ("exported.onnx", {"format": "onnx"}),
        "OpenVINO": ("fp32_openvino_model", {"format": "openvino"}),
        "OpenVINO INT8": (
            "int8_openvino_model",
            {"format": "openvino", "quantize": 8, "data": config},
        ),
    }
    contestants = [Contestant("Ultralytics PyTorch", python, checkpoint)]
    for name, (file, options) in formats.items():
        if not (folder / file).exists():
            log.info("Ultralytics is exporting %s", name)
            with worker(python, folder) as ask:
                ask("export", checkpoint, folder / file, {**options, "imgsz": size})
        contestants.append(Contestant(f"Ultralytics {name}", python, folder / file))
    return contestants
