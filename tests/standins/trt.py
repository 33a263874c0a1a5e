"""A strict stand-in for TensorRT, which runs its engines on ONNX Runtime.

It is made from one version's real bindings: the enums are theirs, and every method, argument and
attribute that is used must exist there.
"""

import enum
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import onnx

from orbitrt.runtime.backends.onnxruntime import DTYPES, create_session

BINDINGS = Path(sys.prefix, "bindings")
_LINKED_SYMBOLS = (
    *("createInferBuilder_INTERNAL", "createInferRefitter_INTERNAL", "createInferRuntime_INTERNAL"),
    *("createNvOnnxParserRefitter_INTERNAL", "createNvOnnxParser_INTERNAL", "getPluginRegistry"),
    *("getBuilderPluginRegistry", "getNvOnnxParserVersion", "initLibNvInferPlugins"),
)
_ACCEPTS = {int: ("int",), bool: ("bool",), str: ("str",), bytes: ("buffer",)}


def describe_bindings(version, folder):
    """Import the real bindings over empty libraries, in a process of their own."""
    (folder / "empty.c").write_text("".join(f"void {name}() {{}}\n" for name in _LINKED_SYMBOLS))
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        name = folder / f"lib{library}.so.{version.partition('.')[0]}"
        subprocess.run(["gcc", "-shared", "-fPIC", folder / "empty.c", "-o", name], check=True)
    paths = {"LD_LIBRARY_PATH": str(folder), "PYTHONPATH": str(BINDINGS / f"tensorrt-{version}")}
    script = Path(__file__).with_name("describe_tensorrt.py")
    command = [(BINDINGS / "python").resolve(), script]
    return json.loads(subprocess.check_output(command, env=os.environ | paths))


def _fits(arguments, parameters):
    def accepts(parameter, argument):
        words = _ACCEPTS.get(type(argument)) or [c.__name__.lower() for c in type(argument).__mro__]
        return argument is None or any(word in parameter.lower() for word in words)

    required = sum("=" not in parameter for parameter in parameters)
    return required <= len(arguments) <= len(parameters) and all(
        map(accepts, parameters, arguments)
    )


def make_module(api, gpu):
    """`module.faults` switches failures on; `module.builds` lists how each engine was built."""
    trt = types.ModuleType("tensorrt")
    trt.__version__, trt.faults, trt.builds = api["version"], set(), []
    major = int(api["version"].partition(".")[0])

    class PybindEnum(enum.Enum):
        def __int__(self):
            return self.value

    for title, members in api["enums"].items():
        setattr(trt, title, PybindEnum(title, members))

    def check(title, name, arguments):
        overloads = api["classes"][title][name]["overloads"]
        assert any(_fits(arguments, each) for each in overloads), (
            title,
            name,
            arguments,
            overloads,
        )

    class Checked:
        def __init_subclass__(cls):
            setattr(trt, cls.__name__, cls)

        def __new__(cls, *arguments, **own):
            if not own and api["classes"][cls.__name__]["__init__"]["overloads"]:
                check(cls.__name__, "__init__", arguments)
            made = super().__new__(cls)
            vars(made).update(own)
            return made

        def __init__(self, **own):
            pass

        def __getattribute__(self, name):
            value = super().__getattribute__(name)
            if name.startswith("_"):
                return value
            gpu.require_context()
            if "settable" in api["classes"][type(self).__name__][name]:
                return value

            def call(*arguments):
                check(type(self).__name__, name, arguments)
                return value(*arguments)

            return call

        def __setattr__(self, name, value):
            assert name.startswith("_") or api["classes"][type(self).__name__][name]["settable"]
            super().__setattr__(name, value)

    def call_back(title, target, name, *arguments):
        check(title, name, arguments)
        return getattr(target, name)(*arguments)

    def log_error(logger, message):
        call_back("ILogger", logger, "log", trt.Severity.VERBOSE, "chatter")
        call_back("ILogger", logger, "log", trt.Severity.ERROR, message)

    trt.ILogger = type("ILogger", (), {"Severity": trt.Severity})
    trt.IProgressMonitor = type("IProgressMonitor", (), {})

    class INetworkDefinition(Checked):
        pass

    class ITimingCache(Checked):
        def serialize(self):
            return memoryview(self._content)

    class IBuilderConfig(Checked):
        progress_monitor = profiling_verbosity = None

        def set_flag(self, flag):
            self._flags.add(flag.name)

        def clear_flag(self, flag):
            self._flags.discard(flag.name)

        def set_memory_pool_limit(self, pool, size):
            assert size > 0

        def create_timing_cache(self, content):
            return ITimingCache(_content=content)

        def set_timing_cache(self, cache, ignore_mismatch):
            self._cache = cache
            return True

        def get_timing_cache(self):
            return self._cache

    class OnnxParser(Checked):
        num_errors = 2

        def __init__(self, network, logger):
            self._network = network

        def parse(self, graph):
            model = self._network._model = onnx.load_from_string(graph)
            onnx.checker.check_model(model, full_check=True)
            assert model.opset_import[0].version <= 20
            constants = {
                each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer
            }
            for node in model.graph.node:
                assert node.op_type not in ("NonMaxSuppression", "TopK")
                if node.op_type.endswith("uantizeLinear"):
                    scale, zero = constants[node.input[1]], constants[node.input[2]]
                    assert (scale > 0).all() and zero.dtype == np.int8 and not zero.any()
            return "parse" not in trt.faults

        def get_error(self, index):
            return f"In node {index}: UNSUPPORTED_NODE"

    class Builder(Checked):
        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags):
            strong = (
                major > 10 or flags >> int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) & 1
            )
            return INetworkDefinition(_strong=bool(strong))

        def create_builder_config(self):
            return IBuilderConfig(_flags={"TF32"})

        def build_serialized_network(self, network, config):
            model, flags = network._model, config._flags
            has_qdq = any(node.op_type == "QuantizeLinear" for node in model.graph.node)
            assert not (network._strong and flags & {"FP16", "INT8"}), (
                "precision flags with strong types"
            )
            assert network._strong or has_qdq == ("INT8" in flags)
            assert config.profiling_verbosity == trt.ProfilingVerbosity.DETAILED
            build = {"strong": network._strong, "flags": flags, "timings": config._cache._content}
            trt.builds.append(build)
            monitor = config.progress_monitor
            call_back("IProgressMonitor", monitor, "phase_start", "Building [engine]", None, 1)
            assert call_back("IProgressMonitor", monitor, "step_complete", "Building [engine]", 0)
            call_back("IProgressMonitor", monitor, "phase_finish", "Building [engine]")
            route = "strong" if network._strong else "weak"
            if f"{route} fails" in trt.faults:
                return log_error(self._logger, "Error Code 2: checkLinks::218")
            config._cache._content += b"timed"
            header = {"version": api["version"], "wrong": f"{route} is wrong" in trt.faults}
            return memoryview(json.dumps(header).encode() + b"\n" + model.SerializeToString())

    class Runtime(Checked):
        def __init__(self, logger):
            self._logger = logger

        def deserialize_cuda_engine(self, plan):
            header, _, graph = plan.partition(b"\n")
            assert json.loads(header)["version"] == api["version"], "a foreign engine was loaded"
            session = create_session(graph)
            tensors = {each.name: each for each in (*session.get_inputs(), *session.get_outputs())}
            return ICudaEngine(
                _graph=graph, _session=session, _tensors=tensors, _wrong=json.loads(header)["wrong"]
            )

    class ICudaEngine(Checked):
        def get_tensor_shape(self, name):
            return list(self._tensors[name].shape)

        def get_tensor_dtype(self, name):
            return trt.DataType.HALF if "16" in self._tensors[name].type else trt.DataType.FLOAT

        def create_execution_context(self):
            return IExecutionContext(_engine=self, _addresses={}, _has_run=False, _captured=False)

        def create_engine_inspector(self):
            return EngineInspector(_engine=self)

    class EngineInspector(Checked):
        def get_engine_information(self, layout):
            nodes = onnx.load_from_string(self._engine._graph).graph.node
            rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
            key = "Datatype" if major > 10 else "Format/Datatype"
            layers = [{"LayerType": "Reformat", "Inputs": [{"Name": "images", key: "Half"}]}]
            for node in (node for node in nodes if node.op_type == "Conv"):
                is_int8 = node.input[0] in rounded and "no int8" not in trt.faults
                tensor = {"Name": "int8/fp32", key: "Int8" if is_int8 else "Half"}
                layers.append({"LayerType": "CaskConvolution", "Inputs": [tensor]})
            return json.dumps({"Layers": layers})

    class IExecutionContext(Checked):
        def set_tensor_address(self, name, address):
            assert not self._captured, "addresses are frozen by a capture"
            self._addresses[name] = address
            self._array(name)
            return True

        def _array(self, name):
            tensor = self._engine._tensors[name]
            return gpu.array(self._addresses[name], tensor.shape, DTYPES[tensor.type])

        def execute_async_v3(self, handle):
            assert self._addresses.keys() == self._engine._tensors.keys()
            stream = gpu.stream(handle)
            if stream.recording is not None:
                assert self._has_run and not self._captured, "run once first; one context per graph"
                self._captured = True
                if "capture fails" in trt.faults:
                    stream.spoiled = True
                    return False
                if "capture records nothing" in trt.faults:
                    return True
            self._has_run = True
            stream.put(self._run)
            return True

        def _run(self):
            outputs = self._engine._session.run(
                ["boxes", "scores"], {"images": self._array("images")}
            )
            self._array("boxes")[:] = outputs[0]
            self._array("scores")[:] = outputs[1] + 3 * self._engine._wrong

    return trt
