"""An engine's time on an Orin Nano, predicted: a roofline and a fixed cost for each layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from orbitrt.errors import OrbitrtError
from orbitrt.runtime.network import Precision

SHIPPED_FIT = Path(__file__).with_name("orin-fit.json")
DENSE, DEPTHWISE, ATTENTION, MOVE = range(4)
# One row for each kernel that TensorRT would run. `moved` counts the values read and written.
LAYER = np.dtype(
    [(name, float) for name in ("kind", "cells", "inputs", "outputs", "window", "moved")]
)
GPU_STEPS_MHZ = tuple(range(306, 1021, 102))
MEMORY_STEPS_MHZ = (204, 665.6, 2133, 3199)

_BYTES = {"fp32": 4, "fp16": 2, "int8": 1}
_CHANNEL_PADDING = {"fp32": 4, "fp16": 8, "int8": 32}
# Products an SM can make in a cycle on its tensor cores, from the data sheet's dense TOPS.
_PEAK_PRODUCTS = {"fp32": 512, "fp16": 1024, "int8": 2048}
_FULL_MHZ, _FULL_SMS, _STEM_PADDING = 1020, 8, 4


@dataclass(frozen=True)
class Target:
    """`watts` is the least and most that a published engine drew, back to back, on VDD_IN."""

    name: str
    sms: int
    gpu_mhz: float
    memory_mhz: float
    bus_bytes: int = 32
    watts: tuple[float, float] | None = None

    def at(self, gpu_mhz: float | None, memory_mhz: float | None = None) -> "Target":
        clocks = gpu_mhz or self.gpu_mhz, memory_mhz or self.memory_mhz
        watts = self.watts if clocks == (self.gpu_mhz, self.memory_mhz) else None
        return replace(self, gpu_mhz=clocks[0], memory_mhz=clocks[1], watts=watts)


TARGETS = {
    target.name: target
    for target in (
        Target("orin-nano-7w", 4, 408, 2133),
        Target("orin-nano-15w", 8, 612, 2133, watts=(9.1, 10.9)),
        Target("orin-nano-25w", 8, 918, 3199, watts=(16.3, 18.7)),
        Target("orin-nano-maxn", 8, 1020, 3199, watts=(12.5, 21.1)),
        Target("orin-nano-4gb-10w", 4, 625, 2133, bus_bytes=16),
        Target("orin-nano-4gb-maxn", 4, 1020, 3199, bus_bytes=16),
    )
}


def target_named(name: str) -> Target:
    if name.lower() not in TARGETS:
        raise OrbitrtError(f"unknown target {name!r}: give one of {', '.join(TARGETS)}")
    return TARGETS[name.lower()]


class Constants(msgspec.Struct):
    """Times are in microseconds, with 8 SMs at 1020 MHz."""

    share_of_peak_fp32: float = 0.5
    share_of_peak_fp16: float = 0.5
    share_of_peak_int8: float = 0.5
    share_of_bandwidth: float = 0.7
    each_layer: float = 10
    each_megabyte: float = 10
    each_million_depthwise_products: float = 10
    each_million_values_moved: float = 10


class Coverage(msgspec.Struct, frozen=True):
    """A kind of engine and module that some measurement has covered."""

    precision: Precision
    sms: int
    bus_bytes: int
    is_ours: bool


class Fit(msgspec.Struct):
    """`band` is the 90th percentile of the error on families of models that were held out."""

    format_version: Literal[1]
    constants: Constants
    band: float
    covered: list[Coverage]
    least_gpu_mhz: float
    least_memory_mhz: float
    errors: dict[str, dict[str, tuple[float, float]]]
    """The median and 90th percentile, by what was held out and by predictor."""

    def band_for(self, precision: Precision) -> float:
        alone = self.errors["family, INT8 alone"]["roofline"][1] if precision == "int8" else 0
        return max(self.band, alone)

    @classmethod
    def load(cls, path: Path | None = None) -> "Fit":
        try:
            return msgspec.json.decode((path or SHIPPED_FIT).read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise OrbitrtError(f"{path}: not a file from `orbitrt fit-orin`: {error}") from error


def products(layers: np.ndarray, padding: int = 1) -> np.ndarray:
    def padded(channels: np.ndarray) -> np.ndarray:
        multiple = np.where(channels <= _STEM_PADDING, min(padding, _STEM_PADDING), padding)
        return np.ceil(channels / multiple) * multiple

    widths = padded(layers["inputs"]) * padded(layers["outputs"])
    widths = np.where(layers["kind"] == DEPTHWISE, layers["outputs"], widths)
    return layers["cells"] * layers["window"] * widths


def engine_ms(layers: np.ndarray, precision: Precision, target: Target, c: Constants) -> float:
    kind, size = layers["kind"], _BYTES[precision]
    is_convolution = kind <= DEPTHWISE
    weights = is_convolution * layers["inputs"] * layers["outputs"] * layers["window"]
    megabytes = (layers["moved"] + weights) * np.where(is_convolution, size, max(size, 2)) / 1e6
    share = getattr(c, f"share_of_peak_{precision}")
    peak = share * _PEAK_PRODUCTS[precision] * _FULL_SMS * _FULL_MHZ
    work = products(layers, _CHANNEL_PADDING[precision])
    arithmetic = np.where(
        kind == DEPTHWISE, c.each_million_depthwise_products * work / 1e6, work / peak
    )
    shuffling = (kind == MOVE) * c.each_million_values_moved * layers["moved"] / 1e6
    # Loads and stores take the SMs' cycles too, so they slow with the GPU's clock.
    slowness = _FULL_MHZ / target.gpu_mhz
    on_sms = (
        (arithmetic + shuffling + c.each_megabyte * megabytes) * slowness * _FULL_SMS / target.sms
    )
    on_bus = megabytes * 1e6 / (c.share_of_bandwidth * target.bus_bytes * target.memory_mhz)
    return float((np.hypot(on_sms, on_bus) + c.each_layer * slowness).sum()) / 1e3


class Prediction(msgspec.Struct):
    """Of the engine alone: the kernels before and after it have no published time."""

    target: str
    gpu_mhz: float
    memory_mhz: float
    ms: float
    low_ms: float
    high_ms: float
    watts: tuple[float, float] | None
    extrapolated: list[str]
    obtained: str = "predicted"

    def verdict(self, deadline_ms: float) -> str:
        if self.low_ms <= deadline_ms < self.high_ms:
            return "uncertain"
        if self.high_ms <= deadline_ms:
            return "likely" if self.extrapolated else "pass"
        return "unlikely" if self.extrapolated else "fail"

    def __str__(self) -> str:
        power = (
            "{:.1f} to {:.1f} W as published".format(*self.watts)
            if self.watts
            else "no published power"
        )
        beyond = f"; extrapolated to {', '.join(self.extrapolated)}" if self.extrapolated else ""
        return (
            f"{self.ms:.2f} ms ({self.low_ms:.2f} to {self.high_ms:.2f}) predicted for the engine "
            "on "
            f"{self.target}, GPU {self.gpu_mhz:g} MHz, memory {self.memory_mhz:g} MHz; "
            f"{power}{beyond}"
        )


def _beyond(precision: Precision, target: Target, fit: Fit) -> Sequence[str]:
    module = [c for c in fit.covered if (c.sms, c.bus_bytes) == (target.sms, target.bus_bytes)]
    is_tried = any(c.is_ours and c.precision == precision for c in fit.covered)
    reasons = {
        "a Q/DQ graph": precision == "int8" and not is_tried,
        "FP32 without TF32": precision == "fp32" and not is_tried,
        "the 4GB module" if target.bus_bytes < 32 else "the 7W mode": not module,
        f"a GPU clock under {fit.least_gpu_mhz:g} MHz": target.gpu_mhz < fit.least_gpu_mhz,
        f"a memory clock under {fit.least_memory_mhz:g} MHz": target.memory_mhz
        < fit.least_memory_mhz,
    }
    return [reason for reason, applies in reasons.items() if applies]


def predict(layers: np.ndarray, precision: Precision, target: Target, fit: Fit) -> Prediction:
    ms, band = engine_ms(layers, precision, target, fit.constants), fit.band_for(precision)
    return Prediction(
        target=target.name,
        gpu_mhz=target.gpu_mhz,
        memory_mhz=target.memory_mhz,
        ms=round(ms, 3),
        low_ms=round(ms / (1 + band), 3),
        high_ms=round(ms / (1 - band), 3),
        watts=target.watts,
        extrapolated=list(_beyond(precision, target, fit)),
    )
