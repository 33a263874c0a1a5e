"""TOML files, checked against a type."""

from pathlib import Path
from typing import TypeVar

import msgspec

from orbitrt.errors import OrbitrtError
from orbitrt.files import read_text

T = TypeVar("T")


def read_toml(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.toml.decode(read_text(path), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise OrbitrtError(f"{path}: {error}".replace("`$.", "`")) from error
