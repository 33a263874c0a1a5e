"""TensorRT 10.3, 10.16 and 11: the flight backend."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorrt as trt

from orbitrt.errors import EngineError, OrbitrtError, needs_extra
from orbitrt.files import read_cached, write_cached
from orbitrt.progress import progress_display
from orbitrt.runtime.backends import Backend, BuildRequest, Route
from orbitrt.runtime.network import BOXES, INPUT, SCORES
from orbitrt.runtime.pipeline import Pipeline, Settings

with needs_extra("cuda12" if trt.__version__.startswith("10.3.") else "cuda13"):
    from orbitrt.runtime.cuda.device import Device
    from orbitrt.runtime.cuda.lane import Tensor
    from orbitrt.runtime.cuda.pipeline import CudaPipeline

_WEAK = "weakly typed"
# The default is all of the GPU's memory, which on a Jetson is all of the board's.
_WORKSPACE_BYTES = 1 << 30
_PRECISION_WORDS = {"int8": "int8", "fp16": "fp16|half", "fp32": "fp32|float"}


class _ErrorLog(trt.ILogger):  # type: ignore[misc]
    """Keeps TensorRT's errors for the exception that follows them."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._errors: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self._errors = [*self._errors[-4:], message]

    def failure(self, what: str) -> EngineError:
        errors, self._errors = self._errors, []
        return EngineError(
            " ".join(f"TensorRT {what}: {'; '.join(errors) or 'no reason given'}".split())
        )


# TensorRT keeps the first logger that it is given for the life of the process.
_LOG = _ErrorLog()


class _BuildProgress(trt.IProgressMonitor):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.IProgressMonitor.__init__(self)
        self.display, self.cancelled = progress_display(), False
        self._tasks: dict[str, Any] = {}

    def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
        self._tasks[phase] = self.display.add_task(phase, total=steps)

    def step_complete(self, phase: str, step: int) -> bool:
        if phase in self._tasks:
            self.display.update(self._tasks[phase], completed=step + 1)
        return not self.cancelled

    def phase_finish(self, phase: str) -> None:
        if phase in self._tasks:
            self.display.remove_task(self._tasks.pop(phase))


class _LoadedEngine:
    capturable = True

    def __init__(self, plan: bytes) -> None:
        self._runtime = trt.Runtime(_LOG)  # must outlive the engine
        self.engine = self._runtime.deserialize_cuda_engine(plan)
        if self.engine is None:
            raise _LOG.failure("cannot load the engine; run `orbitrt build`")
        dtypes = {trt.DataType.HALF: np.float16, trt.DataType.FLOAT: np.float32}
        self.tensors: Mapping[str, Tensor] = {
            name: Tensor(
                tuple(self.engine.get_tensor_shape(name)),
                np.dtype(dtypes.get(self.engine.get_tensor_dtype(name), np.void)),
            )
            for name in (INPUT, BOXES, SCORES)
        }

    def bind(self, stream: int, addresses: Mapping[str, int]) -> Callable[[], None]:
        context = self.engine.create_execution_context()
        if context is None or not all(context.set_tensor_address(*a) for a in addresses.items()):
            raise _LOG.failure("cannot set up an execution context")

        def enqueue(_keeps_alive: object = self) -> None:
            if not context.execute_async_v3(stream):
                raise _LOG.failure("refused to run the engine")

        return enqueue


def layer_kind(layer: dict[str, Any]) -> str:
    """A reformat, or the precision that a layer reads. TensorRT 10 and 11 use different keys."""
    if layer.get("LayerType") == "Reformat":
        return "reformat"
    tensors = layer.get("Inputs", [])
    formats = " ".join(str(v) for tensor in tensors for key, v in tensor.items() if key != "Name")
    matches = (
        kind for kind, words in _PRECISION_WORDS.items() if re.search(words, formats.lower())
    )
    return next(matches, "other")


class TensorRt(Backend):
    name = "tensorrt"
    on_gpu = builds_slowly = True

    def __init__(self) -> None:
        self._version = tuple(map(int, trt.__version__.split(".")[:2]))
        if self._version < (10, 3):
            raise OrbitrtError(f"TensorRT {trt.__version__} is too old: use JetPack 6.1 or later")
        self._device = Device()

    def fingerprint(self) -> str:
        return f"TensorRT {trt.__version__}, {self._device.description}"

    def routes(self, request: BuildRequest) -> list[Route]:
        routes = [Route("strongly typed", "gpu")]
        if request.precision == "int8":
            # The FP32-typed master builds most surely, but leaves its float layers in FP32.
            routes.insert(0, Route("strongly typed, FP16 scales", "gpu_half"))
        # Weak typing is the surer route on Orin, but it may run any FP32 layer in FP16.
        if self._version < (11,) and (request.precision == "fp32" or not request.has_fp32_parts):
            routes.insert(0, Route(_WEAK, "gpu"))
        return routes

    def compile(self, graph: bytes, route: Route, request: BuildRequest) -> bytes:
        progress = _BuildProgress()
        # On a thread of its own: TensorRT would swallow a Ctrl-C that lands in its callbacks.
        with progress.display, ThreadPoolExecutor(1) as builder:
            try:
                return builder.submit(self._compile, graph, route, request, progress).result()
            finally:
                progress.cancelled = True

    def _compile(
        self, graph: bytes, route: Route, request: BuildRequest, progress: _BuildProgress
    ) -> bytes:
        with self._device:
            builder, is_weak = trt.Builder(_LOG), route.name == _WEAK
            strong = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
            network = builder.create_network(0 if is_weak else strong)
            parser = trt.OnnxParser(network, _LOG)
            if not parser.parse(graph):
                errors = (str(parser.get_error(index)) for index in range(parser.num_errors))
                raise EngineError(f"TensorRT cannot parse the graph: {'; '.join(errors)}")

            config = builder.create_builder_config()
            config.progress_monitor = progress
            config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for `count_layers`
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
            config.clear_flag(trt.BuilderFlag.TF32)  # it has only FP16's digits
            if is_weak and request.precision != "fp32":
                config.set_flag(trt.BuilderFlag.FP16)
            if is_weak and request.precision == "int8":
                config.set_flag(trt.BuilderFlag.INT8)
            cache_key = f"timing cache of {self.fingerprint()}".encode()
            for stored in (read_cached(cache_key) or b"", b""):
                timings = config.create_timing_cache(stored)
                if timings is not None and config.set_timing_cache(timings, False):
                    break

            plan = builder.build_serialized_network(network, config)
            if plan is None:
                raise _LOG.failure("failed to build")
            write_cached(cache_key, bytes(config.get_timing_cache().serialize()))
            return bytes(plan)

    def count_layers(self, plan: bytes, request: BuildRequest) -> dict[str, int]:
        with self._device:
            loaded = _LoadedEngine(plan)
            inspector = loaded.engine.create_engine_inspector()
            description = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
            del inspector, loaded
        counts = Counter({"reformat": 0})
        counts.update(map(layer_kind, json.loads(description)["Layers"]))
        if request.precision == "int8" and not counts["int8"]:
            raise EngineError("TensorRT ran none of the layers in INT8")
        return dict(counts.most_common())

    def open(self, plan: bytes, settings: Settings) -> Pipeline:
        return CudaPipeline(self._device, lambda: _LoadedEngine(plan), settings)
