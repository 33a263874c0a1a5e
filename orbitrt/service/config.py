"""The service's settings: one TOML file, in which an unknown key is an error."""

import ipaddress
import os
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from orbitrt.errors import OrbitrtError
from orbitrt.files import read_text
from orbitrt.hardware.jetson import HOT_CELSIUS
from orbitrt.runtime.camera import MAX_PIXELS
from orbitrt.runtime.detections import Thresholds
from orbitrt.settings import read_toml

TOKEN_VARIABLE = "ORBITRT_TOKEN"
_SHORTEST_TOKEN = 16

Positive = Annotated[float, Meta(gt=0, le=1e9)]


class _Table(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Detection(_Table, frozen=True):
    """As for `Detector`."""

    conf: float = Thresholds.conf
    iou: float = Thresholds.iou
    max_detections: int = Thresholds.max_detections
    tile: bool = False
    bit_depth: int | None = None
    pixel_format: str | None = None
    variant: str | None = None
    backend: str = "auto"
    threads: Annotated[int, Meta(ge=1)] | None = None


class Sources(_Table, frozen=True):
    open: Annotated[tuple[str, ...], Meta(max_length=2)] = ()
    stall_seconds: Positive = 1.0
    pair_within_ms: Positive = 10.0
    width: Annotated[int, Meta(ge=1)] | None = None
    height: Annotated[int, Meta(ge=1)] | None = None
    fps: Positive | None = None
    fourcc: Annotated[str, Meta(min_length=3, max_length=4)] | None = None


class Http(_Table, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8000
    token_file: str | None = None
    model_name: Annotated[str, Meta(pattern=r"^[\w.-]+$")] = "detector"
    max_body_mb: Annotated[float, Meta(gt=0, le=800)] = 128
    max_megapixels: Annotated[float, Meta(gt=0, le=MAX_PIXELS / 1e6)] = 25
    queue: Annotated[int, Meta(ge=1, le=256)] = 8
    wait_seconds: Positive = 10

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.host)

    def token(self) -> str | None:
        file = self.token_file
        token = (read_text(Path(file)) if file else os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not token and not file and self.is_loopback:
            return None
        if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
            raise OrbitrtError(
                f"serving on {self.host} needs a token of at least {_SHORTEST_TOKEN} ASCII "
                f"characters: put it in {file or f'{TOKEN_VARIABLE}, or in http.token_file'}"
            )
        return token


class Outputs(_Table, frozen=True):
    log_mb: Annotated[float, Meta(ge=0.01, le=1e9)] = 256
    crops_mb: Annotated[float, Meta(ge=0, le=1e9)] = 0
    udp: Annotated[str, Meta(pattern=r"^.+:\d{1,5}$")] | None = None
    apid: Annotated[int, Meta(ge=0, le=2046)] = 100


class Checks(_Table, frozen=True):
    golden_share: Annotated[float, Meta(gt=0, le=0.5)] = 0.015
    scrub_seconds: Positive = 300
    retry_gpu_seconds: Positive = 60


class Deadline(_Table, frozen=True):
    ms: Positive | None = None
    hot_celsius: float = HOT_CELSIUS
    hold_clocks: bool = False


class Tracking(_Table, frozen=True):
    on: bool = False
    cameras: Annotated[tuple[str, ...], Meta(max_length=2)] = ()
    memory_seconds: Positive = 1.0
    horizon_seconds: Positive = 10.0
    margin_m: Annotated[float, Meta(ge=0, le=1e6)] = 0.1
    full_every: Annotated[int, Meta(ge=1)] = 1
    spheres: bool = False


class Config(_Table, frozen=True):
    state: str | None = None
    detection: Detection = field(default_factory=Detection)
    sources: Sources = field(default_factory=Sources)
    http: Http = field(default_factory=Http)
    outputs: Outputs = field(default_factory=Outputs)
    checks: Checks = field(default_factory=Checks)
    deadline: Deadline = field(default_factory=Deadline)
    tracking: Tracking = field(default_factory=Tracking)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def load_config(path: Path | None, overrides: dict[str, Any] | None = None) -> Config:
    """`overrides` has keys such as "http.port"; a value of None leaves the file's."""
    tables = msgspec.to_builtins(read_toml(path, Config) if path else Config())
    for key, value in (overrides or {}).items():
        if value is not None:
            table, _, name = key.rpartition(".")
            (tables[table] if table else tables)[name] = value
    try:
        return msgspec.convert(tables, Config)
    except msgspec.ValidationError as error:
        raise OrbitrtError(f"an option is wrong: {error}".replace("`$.", "`")) from error
