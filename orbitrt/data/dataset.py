"""One way in for every dataset layout, and the match of its classes to a model's."""

import random
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from orbitrt.data import coco, yolo
from orbitrt.data.samples import Sample, Source
from orbitrt.errors import OrbitrtError
from orbitrt.runtime.frames import IMAGE_SUFFIXES, list_files

_SPLIT_NAME = re.compile(r"(?:^|[/_.-])(train|val)(?:id|idation|ing)?\d*(?=$|[/_.-])")
_COCO_NAME = re.compile(r"annotation|instances|coco|^(train|val)[^/]*$")


def shuffled(samples: Sequence[Sample]) -> list[Sample]:
    """In an order that is the same on every run, but not that of a video or of the classes."""
    return random.Random(0).sample(list(samples), len(samples))


@dataclass(frozen=True)
class Dataset:
    path: Path
    train: Sequence[Sample]
    val: Sequence[Sample]
    names: tuple[str, ...] | None

    @property
    def labelled(self) -> bool:
        return self.val[0].labels is not None

    @property
    def top_class(self) -> int:
        labels = [sample.labels for sample in (*self.train, *self.val) if sample.labels]
        return max((int(each.classes.max(initial=0)) for each in labels), default=0)

    def held_apart(self) -> "Dataset":
        """With training images that are not among the validation ones; a lone set is halved."""
        val = {sample.image.resolve() for sample in self.val}
        if train := [sample for sample in self.train if sample.image.resolve() not in val]:
            return replace(self, train=train)
        if len(self.val) < 2:
            raise OrbitrtError(f"{self.path}: one image cannot both calibrate and check: add more")
        mixed = shuffled(self.val)
        return replace(self, train=mixed[::2], val=mixed[1::2])

    def class_map(self, model_names: Sequence[str], agnostic: bool) -> np.ndarray | None:
        """The model's index for each of the dataset's classes; None scores all boxes as one."""
        if agnostic or len(model_names) == 1:
            return None
        mend = "use the model's own dataset, or pass --agnostic to score boxes without classes"
        if self.names is None or not self.labelled:
            if (top := self.top_class) >= len(model_names):
                raise OrbitrtError(
                    f"{self.path}: it has class {top}, but the model has {len(model_names)}: {mend}"
                )
            return np.arange(len(model_names))
        ours, theirs = (
            [unicodedata.normalize("NFC", name).strip().casefold() for name in names]
            for names in (model_names, self.names)
        )
        if sorted(ours) != sorted(theirs):
            raise OrbitrtError(
                f"{self.path}: its classes {_brief(self.names)} are not the model's "
                f"{_brief(model_names)}: {mend}"
            )
        return np.arange(len(ours)) if ours == theirs else np.array([*map(ours.index, theirs)])


def _brief(names: Sequence[str]) -> str:
    return f"({', '.join(names[:6])}{f' and {len(names) - 6} more' if len(names) > 6 else ''})"


def _by_split(folder: Path, paths: Sequence[Path]) -> dict[str | None, list[Path]]:
    splits: dict[str | None, list[Path]] = {}
    for path in paths:
        named = path if path.suffix.lower() == ".json" else path.parent
        match = _SPLIT_NAME.search(named.relative_to(folder).as_posix().lower())
        splits.setdefault(match[1] if match else None, []).append(path)
    return splits


def _only(folder: Path, files: Sequence[Path]) -> Path:
    if len(files) > 1:
        raise OrbitrtError(
            f"{folder}: it holds {_brief([f.name for f in files])}: name one of them"
        )
    return files[0]


def _read_coco_folder(folder: Path, files: Sequence[Path]) -> Source:
    detections = [file for file in files if file.name.lower().startswith("instances")]
    splits = _by_split(folder, detections or files)
    if not {"train", "val"} <= splits.keys():
        return coco.read_annotations(_only(folder, files))
    train, val = (coco.read_annotations(_only(folder, splits[name])) for name in ("train", "val"))
    if train.names != val.names:
        raise OrbitrtError(f"{folder}: its train and val files list different categories")
    return replace(val, train=train.val)


def _read_folder(folder: Path) -> Source:
    files = list_files(folder, {*IMAGE_SUFFIXES, ".json", ".yaml", ".yml"})
    configs = [f for f in files if f.parent == folder and f.suffix.lower() in (".yaml", ".yml")]
    if configs := [f for f in configs if f.stem.lower().startswith("data")]:
        return yolo.read_config(_only(folder, configs))
    annotations = [
        file
        for file in files
        if file.suffix.lower() == ".json"
        and _COCO_NAME.search(file.relative_to(folder).as_posix().lower())
    ]
    if annotations:
        return _read_coco_folder(folder, annotations)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise OrbitrtError(f"{folder}: the dataset is empty: it holds no images")
    splits = _by_split(folder, images)
    if {"train", "val"} <= splits.keys():
        return Source(yolo.read_samples(splits["val"]), yolo.read_samples(splits["train"]))
    return Source(yolo.read_samples(images))


def load_dataset(path: Path) -> Dataset:
    """Read `data.yaml`, a COCO JSON file, or a folder with any of these or with images alone."""
    if path.is_dir():
        source = _read_folder(path)
    elif not path.exists():
        raise OrbitrtError(f"{path}: no such dataset")
    elif path.suffix.lower() == ".json":
        source = coco.read_annotations(path)
    elif path.suffix.lower() in (".yaml", ".yml"):
        source = yolo.read_config(path)
    else:
        raise OrbitrtError(f"{path}: not a dataset: give data.yaml, a COCO .json file or a folder")
    return Dataset(path, source.train, source.val, source.names)
