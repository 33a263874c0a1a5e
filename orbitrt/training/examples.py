"""Training batches. Each depends only on the seed, the epoch and its place, so a run can resume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

from orbitrt.data.samples import Sample
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.letterbox import with_channels
from orbitrt.runtime.network import Network
from orbitrt.training import augment
from orbitrt.training.augment import Picture
from orbitrt.training.loss import Batch

Mosaic = Literal["plain", "contrast", "off"]
Example = tuple[np.ndarray, np.ndarray, np.ndarray]

_CACHE_BYTES = 2 << 30


@dataclass(frozen=True)
class Epoch:
    number: int
    mosaic: Mosaic
    scale: float = 1.0
    """The share of the network's height and width that its images have."""


def _collate(examples: Sequence[Example]) -> Batch:
    images, boxes, classes = zip(*examples, strict=True)
    # One more, so that a batch of empty sky still has a row of objects.
    padded_boxes = pad_sequence([*map(torch.from_numpy, boxes), torch.zeros(1, 4)], True)[:-1]
    padded_classes = pad_sequence([*map(torch.from_numpy, classes), torch.zeros(1).long()], True)[
        :-1
    ]
    return Batch(torch.from_numpy(np.stack(images)), padded_boxes, padded_classes)


@dataclass
class Examples(Dataset):
    samples: Sequence[Sample]
    class_map: np.ndarray | None
    network: Network
    camera: Camera
    seed: int
    _cache: dict[int, Picture] = field(default_factory=dict)

    def picture(self, index: int) -> Picture:
        """A sample at the network's scale, lit as the runtime will light it."""
        if index in self._cache:
            return self._cache[index]
        sample, network = self.samples[index], self.network
        image, box = sample.fitted(self.camera, network)
        image = with_channels(image, network.channels)
        height, width = box.frame_height, box.frame_width
        if self.camera.deep:
            light = image / 255 if image.dtype == np.uint8 else self.camera.tone_curve[image]
            image = (light * 65535).round().astype(np.uint16)
        labels = sample.labels_for(height, width, self.class_map)
        assert labels is not None
        scale = (box.width / width, box.height / height) * 2
        boxes = (labels.xyxy[~labels.ignored] * scale).clip(0, (box.width, box.height) * 2)
        picture = Picture(np.atleast_3d(image), boxes, labels.classes[~labels.ignored])
        if len(self._cache) * image.nbytes < _CACHE_BYTES:
            self._cache[index] = picture
        return picture

    def __getitem__(self, key: tuple[Epoch, int]) -> Example:
        (epoch, index), network = key, self.network
        rng = np.random.default_rng([self.seed, epoch.number, index])
        others = rng.integers(len(self.samples), size=3 if epoch.mosaic == "plain" else 0)
        pictures = [augment.turn(self.picture(int(each)), rng) for each in (index, *others)]
        if epoch.mosaic == "contrast":
            pictures = augment.contrast_quartet(pictures[0], rng)
        stride = max(network.strides)
        height, width = (
            stride * max(round(side * epoch.scale / stride), 1)
            for side in (network.height, network.width)
        )
        picture = augment.compose(pictures, (height, width), rng, width / network.width)
        return augment.expose(picture.image, rng), picture.boxes.astype(np.float32), picture.classes

    def batches(self, epoch: Epoch, size: int, share: slice, workers: int) -> Iterator[Batch]:
        """An epoch's whole batches. Of each, this process takes its `share`."""
        order = np.random.default_rng([self.seed, epoch.number]).permutation(len(self.samples))
        groups = order[: len(order) // size * size].reshape(-1, size)[:, share].tolist()
        keys = [[(epoch, index) for index in group] for group in groups]
        # Python 3.14's default would import torch anew in each worker, every epoch.
        pool = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
        return iter(DataLoader(self, batch_sampler=keys, collate_fn=_collate, **pool))
