"""`orbitrt render`: a YOLO dataset of still scenes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import yaml

from orbitrt.data.rendering.bodies import CLASSES
from orbitrt.data.rendering.output import in_parallel, new_folder, save_picture
from orbitrt.data.rendering.scenes import render_scene
from orbitrt.data.rendering.settings import Stage
from orbitrt.data.yolo import write_labels
from orbitrt.errors import OrbitrtError
from orbitrt.runtime.boxes import area
from orbitrt.runtime.frames import list_files

_SPLITS = ("train", "val")


def files_in(folder: Path | None, suffixes: set[str]) -> Sequence[Path]:
    files = list_files(folder, suffixes) if folder else []
    if folder and not files:
        raise OrbitrtError(f"{folder}: not a folder with {', '.join(sorted(suffixes))} files")
    return files


def _write_scene(stage: Stage, seed: int, folder: Path, place: tuple[int, int]) -> np.ndarray:
    split, name = _SPLITS[place[0]], f"{place[1]:06d}"
    rng = np.random.default_rng([seed, *place])
    frame, labels = render_scene(rng, stage)
    # What shows of a barely lit body would not survive much compression.
    quality = cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(92 if stage.hard else 75, 96))
    save_picture(folder / "images" / split / f"{name}.jpg", frame, quality)
    write_labels(folder / "labels" / split / f"{name}.txt", labels, *stage.size)
    return area(labels.xyxy)


def write_dataset(stage: Stage, train: int, val: int, seed: int, out: Path) -> list[np.ndarray]:
    """Each frame depends only on the seed, its split and its number. Returns their box areas."""
    places = [(split, index) for split, count in enumerate((train, val)) for index in range(count)]
    if not places:
        raise OrbitrtError("--count and --val are both 0, so there is nothing to render")
    with new_folder(out) as folder:
        splits = {_SPLITS[split]: f"images/{_SPLITS[split]}" for split, _ in places}
        for split in splits:
            (folder / "labels" / split).mkdir(parents=True)
        (folder / "data.yaml").write_text(yaml.safe_dump({**splits, "names": list(CLASSES)}))
        return in_parallel(partial(_write_scene, stage, seed, folder), places)
