"""YOLO datasets: `data.yaml`, and the label files beside the images."""

import math
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from orbitrt.data.samples import Labels, Sample, Source
from orbitrt.errors import OrbitrtError, one_line
from orbitrt.files import read_text
from orbitrt.runtime.frames import IMAGE_SUFFIXES, list_files

# Boxes may poke out of the image a little. Far more than that means pixels, not fractions.
_COORDINATE_RANGE = (-0.5, 1.5)
_MAX_CLASS = 100_000


def parse_row(line: str) -> list[float]:
    """One box row (class, centre, size) or polygon row, as x1, y1, x2, y2, class, ignored."""
    line = line.strip(" \t,;")
    separator = r"[\s,;]+"
    if "." not in line and re.search(r"\d[\s;]", line):  # decimal commas
        line, separator = line.replace(",", "."), r"[\s;]+"
    try:
        index, *values = map(float, re.split(separator, line))
    except ValueError:
        raise ValueError("it holds something that is not a number") from None
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"it has {len(values) + 1} fields, not 5 (a box) or 7, 9, ... (a polygon)")
    if not (index.is_integer() and 0 <= index < _MAX_CLASS):
        raise ValueError(f"its class {index:g} is not a whole number from 0 to {_MAX_CLASS - 1}")
    low, high = _COORDINATE_RANGE
    if not all(math.isfinite(value) and low <= value <= high for value in values):
        raise ValueError("its coordinates are not fractions of the image, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    else:
        corners = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    if corners[2] < corners[0] or corners[3] < corners[1]:
        raise ValueError("its width or height is negative")
    return [*(min(max(corner, 0), 1) for corner in corners), index, 0]


def read_labels(path: Path, class_count: int | None = None) -> Labels:
    rows = {}  # keyed, since a row written twice is still one object
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (content := line.partition("#")[0].strip()).strip(",; \t"):
            continue
        try:
            row = parse_row(content)
            if class_count is not None and row[4] >= class_count:
                raise ValueError(f"its class is {row[4]:g}, but there are {class_count} names")
        except ValueError as error:
            raise OrbitrtError(f"{path}:{number}: bad label row: {error}") from error
        rows[tuple(row)] = row
    return Labels.from_rows(list(rows.values()))


def write_labels(path: Path, labels: Labels, height: int, width: int) -> None:
    """From boxes in pixels."""
    starts, ends = np.split(labels.xyxy / (width, height, width, height), 2, 1)
    rows = np.column_stack([labels.classes, (starts + ends) / 2, ends - starts])
    np.savetxt(path, rows[~labels.ignored], "%d %.6f %.6f %.6f %.6f")


def read_samples(images: Sequence[Path], class_count: int | None = None) -> list[Sample]:
    """Pair images with label files. Without one an image is empty; if none has one, unlabelled."""

    @cache
    def label_files(image_folder: Path) -> dict[str, Path]:
        folders, parts = [image_folder], image_folder.parts
        for at in reversed(range(len(parts))):
            if parts[at].lower() == "images":
                siblings = Path(*parts[:at]).glob("[Ll][Aa][Bb][Ee][Ll][Ss]")
                folders += [sibling.joinpath(*parts[at + 1 :]) for sibling in siblings]
                break
        return {path.stem: path for folder in folders for path in folder.glob("*.[Tt][Xx][Tt]")}

    files = [label_files(image.absolute().parent).get(image.stem) for image in images]
    no_file = Labels.from_rows([]) if any(files) else None
    return [
        Sample(image, read_labels(file, class_count) if file else no_file)
        for image, file in zip(images, files, strict=True)
    ]


def _locate(entry: str, root: str, config: Path) -> Path:
    """Resolve a path as Ultralytics means it, or in either way that Roboflow writes it."""
    folder, relative = config.absolute().parent, Path(entry.replace("\\", "/"))
    base = Path(root.replace("\\", "/")).expanduser()
    tried = [folder / base / relative, folder / relative]
    if relative.parts[:1] in (("..",), (folder.name,)):
        # Roboflow's "../train" means the folder beside data.yaml, so that is tried first.
        tried.insert(
            0 if relative.parts[0] == ".." and not root else 2, folder.joinpath(*relative.parts[1:])
        )
    for path in tried:
        if path.exists():
            return path
    places = ", ".join(map(str, dict.fromkeys(tried)))
    raise OrbitrtError(f"{config}: cannot find {entry!r}: tried {places}")


def _list_images(entries: Any, root: Any, config: Path) -> list[Path]:
    images = []
    for entry in entries if isinstance(entries, list) else [entries]:
        if not isinstance(entry, str) or not isinstance(root, str):
            raise OrbitrtError(f"{config}: `path`, `train` and `val` must be paths")
        path = _locate(entry, root, config)
        if path.is_dir():
            images += list_files(path, IMAGE_SUFFIXES)
        else:
            lines = filter(None, map(str.strip, read_text(path).splitlines()))
            images += [path.parent / line.replace("\\", "/") for line in lines]
    if not images:
        raise OrbitrtError(f"{config}: {entries!r} holds no images")
    return images


def _class_names(settings: dict[str, Any], config: Path) -> tuple[str, ...] | None:
    names = settings.get("names")
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise OrbitrtError(f"{config}: the keys of `names` must run from 0 with no gaps")
        names = [names[str(index)] for index in range(len(names))]
    if not names:
        return None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise OrbitrtError(f"{config}: `names` must be a list of class names")
    if settings.get("nc", str(len(names))) != str(len(names)):
        raise OrbitrtError(f"{config}: `nc` is {settings['nc']}, but there are {len(names)} names")
    return tuple(names)


def read_config(config: Path) -> Source:
    try:
        # BaseLoader keeps every value as text, so that a class called "no" or "007" survives.
        parsed = yaml.load(read_text(config).expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise OrbitrtError(f"{config}: not valid YAML: {one_line(error)}") from error
    items = parsed.items() if isinstance(parsed, dict) else ()
    settings = {key.lower(): value for key, value in items if value not in ("", "null", "~")}
    names = _class_names(settings, config)

    def split(*keys: str) -> list[Sample]:
        entries = next((settings[key] for key in keys if key in settings), None)
        if entries is None:
            return []
        images = _list_images(entries, settings.get("path", ""), config)
        return read_samples(images, len(names) if names else None)

    train, val = split("train"), split("val", "valid", "validation")
    if not train and not val:
        raise OrbitrtError(f"{config}: it names no `train` or `val` images")
    return Source(val, train, names) if val else Source(train, names=names)
