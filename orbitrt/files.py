"""Writing that leaves either the old content or the new, whatever interrupts it."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orbitrt.errors import OrbitrtError


def _temporary_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:64]}.{secrets.token_hex(4)}.tmp")


def write_file(path: Path, content: bytes) -> None:
    temporary = _temporary_beside(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise OrbitrtError(f"{path}: cannot write: {error.strerror}") from error


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def seal(content: bytes) -> bytes:
    """Put a line with its checksum before the content."""
    return sha256(content).encode() + b"\n" + content


def unseal(sealed: bytes) -> bytes | None:
    checksum, _, content = sealed.partition(b"\n")
    return content if checksum == sha256(content).encode() else None


def _cache_path(key: bytes) -> Path:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(folder, "orbitrt", sha256(key))


def read_cached(key: bytes) -> bytes | None:
    """The cache only saves time, so an entry that is missing or damaged is just a miss."""
    with suppress(OSError):
        return unseal(_cache_path(key).read_bytes())
    return None


def write_cached(key: bytes, content: bytes) -> None:
    with suppress(OrbitrtError):
        write_file(_cache_path(key), seal(content))


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise OrbitrtError(f"{path}: not UTF-8 text: save it as UTF-8") from error


@contextmanager
def replacing_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `target` only if the block succeeds."""
    target = target.resolve()
    staging, previous = _temporary_beside(target), _temporary_beside(target)
    staging.mkdir(parents=True)
    try:
        yield staging
        if target.exists():
            target.rename(previous)
        staging.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(previous, ignore_errors=True)
