"""ONNX Runtime on the CPU: the fallback that is always there, and the golden frames' reference."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort

from orbitrt.errors import EngineError, one_line
from orbitrt.runtime.backends import Backend
from orbitrt.runtime.network import BOXES, FLOOR, INPUT, SCORES
from orbitrt.runtime.pipeline import CpuPipeline, Outputs, Pipeline, Settings

DTYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16, "tensor(float)": np.float32}


def create_session(
    graph: bytes,
    *,
    optimise: bool = True,
    threads: int | None = None,
    provider: str | tuple[str, dict[str, str]] = "CPUExecutionProvider",
) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    options.intra_op_num_threads = threads or 0
    # Idle workers would otherwise spin, taking the cores from decoding and from other sessions.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Q/DQ placed for TensorRT cannot fuse here. This lets the weights' DQ fold away instead.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return ort.InferenceSession(graph, options, providers=[provider], enable_fallback=False)
    except Exception as error:  # its errors share no base class
        raise EngineError(one_line(error)) from error


class OnnxRuntime(Backend):
    name = "onnxruntime"

    def __init__(self, *, optimise: bool = True) -> None:
        self._optimise = optimise

    def fingerprint(self) -> str:
        return f"ONNX Runtime {ort.__version__}, {platform.machine()} CPU"

    def open_plain(self, graph: bytes) -> Callable[[np.ndarray], np.ndarray]:
        session = create_session(graph, threads=1)

        def run(array: np.ndarray) -> np.ndarray:
            try:
                return session.run(None, {session.get_inputs()[0].name: array})[0]
            except Exception as error:
                raise EngineError(one_line(error)) from error

        return run

    def open(self, plan: bytes, settings: Settings) -> Pipeline:
        session = create_session(plan, optimise=self._optimise, threads=settings.threads)
        arrays = {
            tensor.name: np.zeros(tensor.shape, DTYPES[tensor.type])
            for tensor in (*session.get_inputs(), *session.get_outputs())
        }
        binding = session.io_binding()
        for tensor in session.get_inputs():
            binding.bind_cpu_input(tensor.name, arrays[tensor.name])
        for name in (BOXES, SCORES):
            array = arrays[name]
            binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

        def run() -> Outputs:
            session.run_with_iobinding(binding)
            return arrays[BOXES][0], arrays[SCORES][0]

        return CpuPipeline(settings, arrays[INPUT], run, arrays.get(FLOOR))
