"""The service's own two copies of each bundle that it runs, each of which repairs the other.

The user's folder is only ever read: a repair there could undo an upload that is under way.
"""

import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from orbitrt.errors import OrbitrtError
from orbitrt.files import replacing_folder, seal, sha256, unseal, write_file
from orbitrt.runtime.bundle import (
    ENGINES,
    ID_LENGTH,
    MANIFEST,
    MANIFEST_CHECKSUM,
    Bundle,
    Manifest,
    checksum_line,
)

_COPIES, _KEPT = ("a", "b"), 2


@dataclass
class Findings:
    repaired: list[str] = field(default_factory=list)
    rebuilding: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)


def _read(path: Path, *, uncached: bool = False) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:
        if uncached:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()
    return None


def _engines(folder: Path) -> list[str]:
    return [f"{ENGINES}/{path.name}" for path in folder.glob(f"{ENGINES}/[!.]*")]


def _is_sealed(content: bytes) -> bool:
    return unseal(content) is not None


class Store:
    """A bundle's id is the start of its manifest's checksum."""

    def __init__(self, folder: Path, original: Path) -> None:
        self._folder, self.original, self._lock = folder, original, threading.Lock()
        self.proven = (unseal(_read(folder / "proven") or b"") or b"").decode().split()
        """The bundles that have passed their golden frames here, the newest first."""

    def path(self, bundle: str) -> Path:
        return self._folder / bundle / _COPIES[0]

    def install(self) -> str:
        """Copy what is in the user's folder now, unless that has been done."""
        manifest = _read(self.original / MANIFEST) or b""
        opened, bundle = Bundle.open(self.original), sha256(manifest)[:ID_LENGTH]
        if _read(self.original / MANIFEST) != manifest:
            raise OrbitrtError(f"{self.original}: it changed while it was being read")
        for name in opened.manifest.files:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise OrbitrtError(
                    f"{self.original}: its manifest names {name}, outside the bundle"
                )
        if not (self._folder / bundle).exists():
            with replacing_folder(self._folder / bundle) as staging:
                for name in (*opened.manifest.files, MANIFEST):
                    content = manifest if name == MANIFEST else opened.read(name)
                    for copy in _COPIES:
                        write_file(staging / copy / name, content)
                for copy in _COPIES:
                    write_file(staging / copy / MANIFEST_CHECKSUM, checksum_line(manifest))
        for name in _engines(self.original):
            theirs, ours = self.original / name, self.path(bundle) / name
            is_newer = not ours.exists() or theirs.stat().st_mtime > ours.stat().st_mtime
            if is_newer and _is_sealed(content := _read(theirs) or b""):
                for copy in _COPIES:
                    write_file(self._folder / bundle / copy / name, content)
        return bundle

    def promote(self, bundle: str) -> None:
        """Keep this bundle and the one before it, and no other."""
        with self._lock:
            if self.proven[:1] == [bundle]:  # a restart, during which another may be on trial
                return
            self.proven = [bundle, *(each for each in self.proven if each != bundle)][:_KEPT]
            write_file(self._folder / "proven", seal(" ".join(self.proven).encode()))
            for folder in filter(Path.is_dir, list(self._folder.iterdir())):
                if folder.name not in self.proven:
                    shutil.rmtree(folder, ignore_errors=True)

    def discard(self, bundle: str) -> None:
        if bundle not in self.proven:
            shutil.rmtree(self._folder / bundle, ignore_errors=True)

    def scrub(self, bundle: str, *, uncached: bool = False) -> Findings:
        """Check every file of both copies. `uncached` reads the disk, and not what RAM recalls."""
        copies, findings = [self._folder / bundle / copy for copy in _COPIES], Findings()

        def mend(name: str, is_right: Callable[[bytes], bool]) -> bytes | None:
            contents = [_read(copy / name, uncached=uncached) for copy in copies]
            right = next((each for each in contents if each is not None and is_right(each)), None)
            is_engine = name.startswith(f"{ENGINES}/")
            if right is None and not is_engine:
                spare = _read(self.original / name)
                right = spare if spare is not None and is_right(spare) else None
            for copy, content in zip(copies, contents, strict=True):
                if right is None and is_engine:  # it can be built again
                    (copy / name).unlink(missing_ok=True)
                elif right is not None and content != right:
                    write_file(copy / name, right)
                    # An engine that the worker has just built is news to the second copy.
                    if not is_engine or copy == copies[0] or (content and not is_right(content)):
                        findings.repaired.append(f"{bundle}/{copy.name}/{name}")
            if right is None:
                (findings.rebuilding if is_engine else findings.lost).append(f"{bundle}/{name}")
            return right

        with self._lock:
            manifest = mend(MANIFEST, lambda content: sha256(content).startswith(bundle))
            if manifest is not None:
                line = checksum_line(manifest)
                for copy in copies:
                    if _read(copy / MANIFEST_CHECKSUM, uncached=uncached) != line:
                        write_file(copy / MANIFEST_CHECKSUM, line)
                        findings.repaired.append(f"{bundle}/{copy.name}/{MANIFEST_CHECKSUM}")
                for name, checksum in msgspec.json.decode(manifest, type=Manifest).files.items():
                    mend(name, lambda content: sha256(content) == checksum)  # noqa: B023
                for name in sorted({name for copy in copies for name in _engines(copy)}):
                    mend(name, _is_sealed)
        return findings

    def signature(self) -> list[tuple[str, int, int]]:
        """It changes when anything in the user's folder does."""
        found = []
        with suppress(OSError):  # it may be replaced while it is listed
            for path in self.original.rglob("*"):
                status = path.stat()
                found.append((str(path), status.st_size, status.st_ctime_ns))
        return sorted(found)
