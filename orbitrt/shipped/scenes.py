"""The rendered scenes that ship, as a dataset on disk."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orbitrt.shipped import SCENES


@contextmanager
def unpacked_scenes() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="orbitrt-scenes-") as folder:
        with zipfile.ZipFile(SCENES) as archive:
            archive.extractall(folder)
        yield Path(folder)
