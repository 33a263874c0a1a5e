"""The models that ship and their rendered scenes, as `make weights` packs them."""

import io
import logging
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orbitrt.files import write_file
from orbitrt.shipped import MODELS, SCENES
from orbitrt.shipped.scenes import unpacked_scenes

log = logging.getLogger(__name__)


@contextmanager
def resolve(model: str, data: Path | None) -> Iterator[tuple[Path, Path | None]]:
    """A model's file and its data. Without data, one that ships has the scenes beside it."""
    if model not in MODELS:
        yield Path(model), data
    elif data:
        yield MODELS[model], data
    else:
        log.info("no --data, so the rendered scenes that ship stand in for your camera's")
        with unpacked_scenes() as scenes:
            yield MODELS[model], scenes


def pack_model(name: str, checkpoint: Path) -> None:
    from orbitrt.models.checkpoint import Checkpoint

    Checkpoint.load(checkpoint).save(MODELS[name], half=True)


def pack_scenes(scenes: Path) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path in sorted(filter(Path.is_file, scenes.rglob("*"))):
            # With no date of its own, so that the same scenes give the same bytes.
            entry = zipfile.ZipInfo(path.relative_to(scenes).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    write_file(SCENES, content.getvalue())


if __name__ == "__main__":
    what, source = sys.argv[1], Path(sys.argv[2])
    if what == "scenes":
        pack_scenes(source)
    else:
        pack_model(what, source)
