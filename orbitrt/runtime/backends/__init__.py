"""The backends' one protocol, and the choice between them."""

import importlib
import importlib.util
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from orbitrt.errors import OrbitrtError, needs_extra
from orbitrt.runtime.network import Precision
from orbitrt.runtime.pipeline import Pipeline, Settings

log = logging.getLogger(__name__)

# cpu: uint8 input. cpu_deep: float input. gpu: the master. gpu_half: the master with FP16 types.
GraphRole = Literal["cpu", "cpu_deep", "gpu", "gpu_half"]

# Fastest first: the library, the class that drives it, and the extra that installs it.
_BACKENDS = {
    "tensorrt": ("tensorrt", "TensorRt", "tensorrt"),
    "onnxruntime-cuda": ("onnxruntime", "OnnxRuntimeCuda", "cuda13"),
    "openvino": ("openvino", "OpenVino", "openvino"),
    "onnxruntime": ("onnxruntime", "OnnxRuntime", "eval"),
}
BACKEND_NAMES = tuple(_BACKENDS)
GPU_BACKENDS = BACKEND_NAMES[:2]
JETSON_RELEASE = Path("/etc/nv_tegra_release")
_ORT_CUDA_LIBRARY = "libonnxruntime_providers_cuda.so"


@dataclass(frozen=True)
class BuildRequest:
    precision: Precision
    deep_frames: bool = False
    has_fp32_parts: bool = False
    """A deep camera's first convolution, or a decode inside the graph, must stay in FP32."""


@dataclass(frozen=True)
class Route:
    """One way to build an engine."""

    name: str
    graph: GraphRole


class Backend(Protocol):
    """Constructing one raises `OrbitrtError`, with the reason, if it cannot run here."""

    name: str
    on_gpu: bool = False
    builds_slowly: bool = False

    def fingerprint(self) -> str:
        """The version and device. An engine built under any other is stale."""

    def routes(self, request: BuildRequest) -> list[Route]:
        """The ways to build, best first."""
        return [Route("direct", "cpu_deep" if request.deep_frames else "cpu")]

    def compile(self, graph: bytes, route: Route, request: BuildRequest) -> bytes:
        """Turn an ONNX graph into a plan for `open`."""
        return graph

    def count_layers(self, plan: bytes, request: BuildRequest) -> dict[str, int]:
        """How many layers run in each precision, where the backend can tell."""
        return {}

    def open(self, plan: bytes, settings: Settings) -> Pipeline: ...

    def open_plain(self, graph: bytes) -> Callable[[np.ndarray], np.ndarray]:
        """A small ONNX graph that is no detector, from one array to another, on one thread."""
        raise OrbitrtError(f"{self.name} runs only detectors: give a CPU backend")


def require_known(name: str) -> None:
    if name not in _BACKENDS:
        raise OrbitrtError(f"unknown backend {name!r}: give auto, {', '.join(_BACKENDS)}")


def load_backend(name: str) -> Backend:
    require_known(name)
    _, class_name, extra = _BACKENDS[name]
    with needs_extra(extra):
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        backend: Backend = getattr(module, class_name)()
    return backend


def choose_backend(name: str = "auto", *, cpu_only: bool = False) -> Backend:
    """The named backend, or for "auto" the fastest that can run here."""
    if name != "auto":
        return load_backend(name)
    for candidate in ("openvino",) if cpu_only else BACKEND_NAMES[:-1]:
        if _is_installed(candidate):
            try:
                return load_backend(candidate)
            except OrbitrtError as error:
                log.warning(
                    "%s is installed but cannot run, so it is skipped: %s", candidate, error
                )
    if not cpu_only and JETSON_RELEASE.exists():
        log.warning(
            "this Jetson's GPU is NOT IN USE, and its CPU is far slower: run `orbitrt doctor`"
        )
    return load_backend("onnxruntime")


def on_the_cpu(backend: Backend) -> Backend:
    return choose_backend(cpu_only=True) if backend.on_gpu else backend


def installed_backends() -> list[str]:
    """Fastest first. Whether each can run is not tried."""
    return list(filter(_is_installed, BACKEND_NAMES))


def _is_installed(name: str) -> bool:
    """Answered without importing anything, since that would slow every start."""
    spec = importlib.util.find_spec(_BACKENDS[name][0])
    if spec is not None and name == "onnxruntime-cuda":
        return Path(str(spec.origin)).with_name("capi").joinpath(_ORT_CUDA_LIBRARY).exists()
    return spec is not None
