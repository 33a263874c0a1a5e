"""One validation frame through a new bundle, as a user would run it, for a person to look at."""

import logging
from pathlib import Path

from orbitrt.data.dataset import Dataset, shuffled
from orbitrt.files import write_file
from orbitrt.runtime.bundle import SAMPLE
from orbitrt.runtime.detector import Detector
from orbitrt.runtime.drawing import draw_as_jpeg
from orbitrt.runtime.frames import read_image

log = logging.getLogger(__name__)

_FRAMES_TO_TRY, _BOXES_TO_NAME = 20, 3


def draw_sample(bundle: Path, dataset: Dataset, conf: float, backend: str) -> None:
    with Detector(bundle, conf, backend=backend) as detector:
        for sample in shuffled(dataset.val)[:_FRAMES_TO_TRY]:
            if len(found := detector(frame := read_image(sample.image))):
                break
    write_file(bundle / SAMPLE, draw_as_jpeg(frame, found, detector.names, detector.camera))
    log.info("sample: %d found in %s, drawn in %s", len(found), sample.image.name, SAMPLE)
    for box in found.to_json(detector.names)[:_BOXES_TO_NAME]:
        log.info("  %s %.2f at %s", box["name"], box["score"], [*map(round, box["xyxy"])])
