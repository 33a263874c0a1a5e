"""A torch network in the GPU pipeline: through TensorRT where it is installed, else as it is."""

import importlib.util
import io
import warnings

import numpy as np
import torch
from torch import nn

from orbitrt.runtime.backends import BuildRequest, load_backend
from orbitrt.runtime.cuda.device import Device
from orbitrt.runtime.cuda.lane import Tensor
from orbitrt.runtime.cuda.pipeline import CudaPipeline
from orbitrt.runtime.network import BOXES, INPUT, SCORES
from tests.support.networks import folded

HAS_TENSORRT = importlib.util.find_spec("tensorrt") is not None


class Cut(nn.Module):
    """The network with BN folded, and ending as the runtime's graphs do."""

    def __init__(self, net):
        super().__init__()
        self.net = folded(net)

    def forward(self, x):
        return tuple(each.transpose(1, 2) for each in self.net.heads(self.net.features(x)))


class _Memory:
    def __init__(self, address, tensor):
        self.__cuda_array_interface__ = {
            "version": 2,
            "data": (address, False),
            "shape": tensor.shape,
            "typestr": tensor.dtype.str,
        }


class TorchEngine:
    """A captured graph keeps using blocks of torch's cache, so nothing may empty it meanwhile."""

    capturable = True

    def __init__(self, module, example):
        self.module, dtype = module, np.dtype(str(example.dtype).removeprefix("torch."))
        values = zip((INPUT, BOXES, SCORES), (example, *module(example)), strict=True)
        self.tensors = {name: Tensor(tuple(value.shape), dtype) for name, value in values}
        torch.cuda.synchronize()

    def bind(self, stream, addresses):
        images, *outputs = (
            torch.as_tensor(_Memory(addresses[name], tensor), device="cuda")
            for name, tensor in self.tensors.items()
        )
        external = torch.cuda.ExternalStream(stream)

        def enqueue():
            with torch.cuda.stream(external):
                for output, value in zip(outputs, self.module(images), strict=True):
                    output.copy_(value)

        return enqueue


def open_pipeline(module, settings, dtype):
    """`module` is on the GPU already, in `dtype`."""
    network = settings.network
    example = torch.zeros(1, 3, network.height, network.width, dtype=dtype, device="cuda")
    if not HAS_TENSORRT:
        return CudaPipeline(Device(), lambda: TorchEngine(module, example), settings)
    graph, backend = io.BytesIO(), load_backend("tensorrt")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = {"input_names": [INPUT], "output_names": [BOXES, SCORES]}
        torch.onnx.export(module, (example,), graph, opset_version=17, dynamo=False, **names)
    request = BuildRequest("fp16" if dtype == torch.float16 else "fp32")
    return backend.open(
        backend.compile(graph.getvalue(), backend.routes(request)[0], request), settings
    )
