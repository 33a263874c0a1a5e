"""OpenVINO: the tuned CPU path on x86."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from orbitrt.errors import EngineError, one_line
from orbitrt.runtime.backends import Backend, BuildRequest, Route
from orbitrt.runtime.network import BOXES, SCORES
from orbitrt.runtime.pipeline import CpuPipeline, Outputs, Pipeline, Settings


def _import_without_telemetry() -> Any:
    # Importing openvino sends an analytics event, unless its telemetry package cannot be imported.
    hidden = "openvino_telemetry" not in sys.modules
    if hidden:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules["openvino_telemetry"]
    return openvino


ov = _import_without_telemetry()

# Left to itself OpenVINO computes float layers in bf16 wherever the CPU has it.
_CONFIG = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}


def _config_for(threads: int | None) -> dict[str, Any]:
    """Engines that are pinned all take the same first cores, so one on only some is left free."""
    if not threads:
        return _CONFIG
    return {**_CONFIG, "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}


@contextmanager
def _as_engine_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise EngineError(one_line(error)) from error


class OpenVino(Backend):
    name = "openvino"

    def __init__(self) -> None:
        self._core = ov.Core()

    def fingerprint(self) -> str:
        cpu = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        # Cloud machines share a name across CPUs whose instructions differ.
        features = " ".join(self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"))
        return f"OpenVINO {ov.__version__.split('-')[0]}, {cpu} ({features})"

    def compile(self, graph: bytes, route: Route, request: BuildRequest) -> bytes:
        plan = io.BytesIO()
        with _as_engine_error():
            model = self._core.read_model(graph)
            self._core.compile_model(model, "CPU", _CONFIG).export_model(plan)
        return plan.getvalue()

    def open_plain(self, graph: bytes) -> Callable[[np.ndarray], np.ndarray]:
        with _as_engine_error():
            model = self._core.compile_model(self._core.read_model(graph), "CPU", _config_for(1))
        return _as_engine_error()(lambda array: model(array)[0])

    def open(self, plan: bytes, settings: Settings) -> Pipeline:
        with _as_engine_error():
            model = self._core.import_model(io.BytesIO(plan), "CPU", _config_for(settings.threads))
        request = model.create_infer_request()

        def run() -> Outputs:
            outputs = request.infer(share_outputs=True)
            return outputs[BOXES][0], outputs[SCORES][0]

        tensor, *floor = (each.data for each in request.input_tensors)
        return CpuPipeline(settings, tensor, run, *floor)
