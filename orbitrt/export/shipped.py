"""The default model and its rendered scenes, as `make weights` packs them into the package."""

import io
import logging
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import orbitrt
from orbitrt.files import write_file
from orbitrt.models.checkpoint import SUFFIX, Checkpoint

log = logging.getLogger(__name__)

FOLDER = Path(orbitrt.__file__).with_name("shipped")
MODEL, SCENES = FOLDER / f"default{SUFFIX}", FOLDER / "scenes.zip"


@contextmanager
def unpacked_scenes() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="orbitrt-scenes-") as folder:
        with zipfile.ZipFile(SCENES) as archive:
            archive.extractall(folder)
        yield Path(folder)


@contextmanager
def resolve(model: str, data: Path | None) -> Iterator[tuple[Path, Path | None]]:
    """A model's file and its data. Without data, the default model has its own scenes."""
    if model != "default":
        yield Path(model), data
    elif data:
        yield MODEL, data
    else:
        log.info("no --data, so the default model's rendered scenes stand in for your camera's")
        with unpacked_scenes() as scenes:
            yield MODEL, scenes


def pack(checkpoint: Path, scenes: Path) -> None:
    Checkpoint.load(checkpoint).save(MODEL, half=True)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(filter(Path.is_file, scenes.rglob("*"))):
            # With no date of its own, so that the same scenes give the same bytes.
            entry = zipfile.ZipInfo(path.relative_to(scenes).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    write_file(SCENES, content.getvalue())


if __name__ == "__main__":
    pack(*map(Path, sys.argv[1:]))
