"""The bundle: a folder of graphs and golden frames, described and checksummed by its manifest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import msgspec

from orbitrt.errors import OrbitrtError
from orbitrt.files import sha256, write_file
from orbitrt.runtime.backends import GraphRole
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.network import Network, Precision

SAMPLE = "sample.jpg"
FORMAT_VERSION, ID_LENGTH = 2, 12
MANIFEST, MANIFEST_CHECKSUM, ENGINES = "manifest.json", "manifest.sha256", "engines"


class Graph(msgspec.Struct, frozen=True):
    file: str
    golden_outputs: str


class Variant(msgspec.Struct):
    name: str
    precision: Precision
    network: Network
    graphs: dict[GraphRole, Graph]
    calibration: dict[str, Any] | None = None
    accuracy: dict[str, Any] | None = None


class Manifest(msgspec.Struct, frozen=True):
    format_version: int
    created_by: str
    source_model: dict[str, str]
    names: tuple[str, ...]
    camera: Camera
    golden_frames: str
    default_variant: str
    variants: tuple[Variant, ...]
    files: dict[str, str]


class _Versioned(msgspec.Struct):
    format_version: int


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def checksum_line(manifest: bytes) -> bytes:
    return f"{sha256(manifest)}  {MANIFEST}\n".encode()


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        """Read the manifest, and check every file against it."""
        path = folder / MANIFEST
        if not path.is_file():
            raise OrbitrtError(f"{folder}: not a bundle (no {MANIFEST}): run `orbitrt export`")
        content = path.read_bytes()
        try:
            version = msgspec.json.decode(content, type=_Versioned).format_version
            if version > FORMAT_VERSION:
                raise OrbitrtError(f"{path}: format {version} is from a newer orbitrt: upgrade")
            bundle = cls(folder, msgspec.json.decode(content, type=Manifest))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise OrbitrtError(f"{path}: damaged ({error}): restore it or export again") from error
        if not bundle._read_unchecked(MANIFEST_CHECKSUM).startswith(sha256(content).encode()):
            raise bundle._damaged(MANIFEST, "its checksum differs")
        for name in bundle.manifest.files:
            bundle.read(name)
        return bundle

    @classmethod
    def write(cls, folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> "Bundle":
        for name, content in files.items():
            write_file(folder / name, content)
        encoded = to_json(manifest)
        write_file(folder / MANIFEST, encoded)
        write_file(folder / MANIFEST_CHECKSUM, checksum_line(encoded))
        return cls(folder, manifest)

    @property
    def id(self) -> str:
        """The start of its manifest's checksum."""
        return self._read_unchecked(MANIFEST_CHECKSUM)[:ID_LENGTH].decode()

    def read(self, name: str) -> bytes:
        content = self._read_unchecked(name)
        if sha256(content) != self.manifest.files[name]:
            raise self._damaged(name, "its checksum differs")
        return content

    def variant(self, name: str | None = None) -> Variant:
        """A variant by its name or its precision; without either, the default."""
        wanted, variants = name or self.manifest.default_variant, self.manifest.variants
        for variant in variants:
            if wanted in (variant.name, variant.precision):
                return variant
        offered = ", ".join(variant.name for variant in variants)
        raise OrbitrtError(f"{self.folder}: no variant {wanted!r}: it has {offered}")

    def _read_unchecked(self, name: str) -> bytes:
        try:
            return (self.folder / name).read_bytes()
        except OSError as error:
            raise self._damaged(name, str(error.strerror)) from error

    def _damaged(self, name: str, cause: str) -> OrbitrtError:
        return OrbitrtError(f"{self.folder / name}: damaged ({cause}): restore it or export again")


def require_replaceable(folder: Path) -> None:
    """An export replaces the whole folder, so it must hold nothing but an earlier bundle."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise OrbitrtError(f"{folder}: it is a file: give a folder as --out")
    ours = re.compile(
        rf"{MANIFEST}|{MANIFEST_CHECKSUM}|{SAMPLE}|{ENGINES}/[^/]+|golden/[^/]+\.npz"
        rf"|(int8|fp16|fp32)-\d+x\d+/({'|'.join(get_args(GraphRole))})\.onnx"
    )
    is_bundle = (folder / MANIFEST_CHECKSUM).exists()
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if not path.is_dir() and not (is_bundle and ours.fullmatch(name)):
            raise OrbitrtError(
                f"{folder}: {name} is not part of a bundle and would be lost: "
                "move it, or give another --out"
            )
