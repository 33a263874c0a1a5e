"""ONNX Runtime's CUDA provider inside the GPU pipeline, for a GPU without TensorRT."""

from collections.abc import Callable, Mapping

import numpy as np
import onnxruntime as ort

from orbitrt.errors import EngineError, OrbitrtError, one_line
from orbitrt.runtime.backends import Backend, BuildRequest, Route
from orbitrt.runtime.backends.onnxruntime import DTYPES, create_session
from orbitrt.runtime.cuda.device import Device
from orbitrt.runtime.cuda.lane import Tensor
from orbitrt.runtime.cuda.pipeline import CudaPipeline
from orbitrt.runtime.network import INPUT
from orbitrt.runtime.pipeline import Pipeline, Settings

_PROVIDER = "CUDAExecutionProvider"


class _Sessions:
    capturable = False  # it synchronises and allocates in ways that a capture cannot record

    def __init__(self, graph: bytes) -> None:
        self._graph = graph
        plain = create_session(graph, optimise=False)
        self.tensors: Mapping[str, Tensor] = {
            tensor.name: Tensor(tuple(tensor.shape), np.dtype(DTYPES[tensor.type]))
            for tensor in (*plain.get_inputs(), *plain.get_outputs())
        }

    def bind(self, stream: int, addresses: Mapping[str, int]) -> Callable[[], None]:
        options = {"user_compute_stream": str(stream), "use_tf32": "0"}
        session = create_session(self._graph, provider=(_PROVIDER, options))
        if _PROVIDER not in session.get_providers():  # it falls back to the CPU without an error
            raise EngineError(
                "ONNX Runtime could not start its CUDA provider: install the CUDA and cuDNN "
                "libraries that it needs, or give --backend onnxruntime"
            )
        binding = session.io_binding()
        for name, tensor in self.tensors.items():
            bind = binding.bind_input if name == INPUT else binding.bind_output
            bind(name, "cuda", 0, tensor.dtype.type, tensor.shape, addresses[name])
        run_options = ort.RunOptions()
        run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")

        def enqueue() -> None:
            try:
                session.run_with_iobinding(binding, run_options)
            except Exception as error:  # its errors share no base class
                raise EngineError(one_line(error)) from error

        return enqueue


class OnnxRuntimeCuda(Backend):
    name = "onnxruntime-cuda"
    on_gpu = True

    def __init__(self) -> None:
        if _PROVIDER not in ort.get_available_providers():
            raise OrbitrtError(
                "this ONNX Runtime has no CUDA: install onnxruntime-gpu in its place"
            )
        self._device = Device()

    def fingerprint(self) -> str:
        return f"ONNX Runtime {ort.__version__}, {self._device.description}"

    def routes(self, request: BuildRequest) -> list[Route]:
        return [Route("direct", "gpu")]

    def open(self, plan: bytes, settings: Settings) -> Pipeline:
        return CudaPipeline(self._device, lambda: _Sessions(plan), settings)
