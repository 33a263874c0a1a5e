"""An image with its labels, whatever format they came in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from orbitrt.runtime.camera import Camera
from orbitrt.runtime.frames import naming, read_image
from orbitrt.runtime.letterbox import Letterbox, fit
from orbitrt.runtime.network import Network

SMALL_SIDE = 32  # COCO calls an object small if its area is under this square's


@dataclass(frozen=True, eq=False)
class Labels:
    """True boxes. `ignored` marks regions, such as COCO's crowds, that count for nothing."""

    xyxy: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[float]]) -> "Labels":
        """From rows of x1, y1, x2, y2, class, ignored."""
        table = np.array(rows, np.float64).reshape(-1, 6)
        return cls(table[:, :4], table[:, 4].astype(int), table[:, 5] > 0)

    def as_lists(self) -> list[object]:
        return [each.tolist() for each in (self.xyxy, self.classes, self.ignored)]


@dataclass(frozen=True, eq=False)
class Sample:
    image: Path
    labels: Labels | None
    normalised: bool = True
    """Whether the boxes are fractions of the image rather than pixels."""

    def fitted(self, camera: Camera, network: Network) -> tuple[np.ndarray, Letterbox]:
        """The image at the network's scale, as the runtime will make it, but not yet padded."""
        image = read_image(self.image)
        with naming(self.image):
            image = camera.develop(image)
        box = fit(*image.shape[:2], network.height, network.width)
        return cv2.resize(image, (box.width, box.height)), box

    def labels_for(self, height: int, width: int, class_map: np.ndarray | None) -> Labels | None:
        """In pixels, and in a model's classes. With no `class_map`, all are class 0."""
        if (labels := self.labels) is None:
            return None
        classes = labels.classes * 0 if class_map is None else class_map[labels.classes]
        size = (width, height) * 2 if self.normalised else 1
        return Labels(labels.xyxy * size, classes, labels.ignored)


@dataclass(frozen=True)
class Source:
    """What a reader found. With one set of images, `train` is empty and `val` holds them."""

    val: Sequence[Sample]
    train: Sequence[Sample] = field(default_factory=list)
    names: tuple[str, ...] | None = None
