"""Every driver function that the product names is called here, and so checked by the bindings."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import orbitrt
from orbitrt.runtime.cuda.device import CudaError, Device
from orbitrt.runtime.cuda.lane import Tensor
from orbitrt.runtime.cuda.pipeline import CudaPipeline
from orbitrt.runtime.network import Network
from orbitrt.runtime.pipeline import Settings
from tests.standins.driver import DeviceArray, Status

SOURCE = "".join(path.read_text() for path in Path(orbitrt.__file__).parent.rglob("*.py"))
USED = sorted(set(re.findall(r"driver\.(cu\w+)", SOURCE)))


class EmptySky:
    capturable = True

    def __init__(self, gpu):
        shapes = {"images": (1, 3, 32, 32), "boxes": (1, 1, 4), "scores": (1, 1, 1)}
        self.tensors = {name: Tensor(shape, np.dtype("f4")) for name, shape in shapes.items()}
        self.gpu = gpu

    def bind(self, stream, addresses):
        scores = self.gpu.array(addresses["scores"], 1, "f4")
        return lambda: self.gpu.stream(stream).put(lambda: scores.fill(-9))


def use_everything(gpu):
    frame, settings = np.zeros((9, 9), np.uint8), Settings(Network(32, 32, 3, 1, (32,)))
    with closing(CudaPipeline(Device(), lambda: EmptySky(gpu), settings)) as pipeline:
        for source in (frame, pipeline.frame_buffer((9, 9), np.uint8), DeviceArray(gpu, frame)):
            collect = pipeline.submit(source)
            pipeline.wait_until_read()
            assert len(collect()) == 0
        return pipeline.captured


@pytest.mark.parametrize("gpu", ["discrete"], indirect=True)
def test_every_function_in_the_source_is_called(gpu):
    assert use_everything(gpu)
    assert sorted(gpu.calls) == USED


def test_no_status_goes_unchecked():
    assert not re.findall(r"driver\.cu\w+\(", SOURCE), "go through `call`"


@pytest.mark.parametrize("name", ["cuInit", "cuMemAlloc", "cuMemHostRegister", "cuModuleLoadData"])
def test_a_failed_call_is_named_and_leaks_nothing(gpu, name):
    gpu.failures[name] = Status.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(CudaError, match=f"{name} failed with CUDA_ERROR_OUT_OF_MEMORY"):
        use_everything(gpu)
