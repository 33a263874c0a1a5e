"""The real worker over OpenVINO, which also plays a GPU and has faults to order."""

import os
import time
from pathlib import Path

from orbitrt.errors import EngineError
from orbitrt.runtime import backends, pipeline
from orbitrt.runtime.backends.openvino import OpenVino
from orbitrt.service import worker

CONTROLS = Path(os.environ["STANDIN"])


def require_gpu():
    if (CONTROLS / "gpu-is-dead").exists():
        raise EngineError("cuInit failed with CUDA_ERROR_NO_DEVICE")


class Gpu(OpenVino):
    name, on_gpu, builds_slowly = "tensorrt", True, True

    def __init__(self):
        require_gpu()
        super().__init__()

    def compile(self, *arguments):
        while (CONTROLS / "build-is-slow").exists():
            time.sleep(0.02)
        return super().compile(*arguments)

    def open(self, plan, settings):
        opened = super().open(plan, settings)
        run = opened._run
        opened._run = lambda: require_gpu() or run()
        return opened


def main():
    load, start, drift = backends.load_backend, pipeline.CpuPipeline.__init__, [0]

    def with_faults(self, settings, tensor, run, *floor):
        def faulty():
            if (CONTROLS / "flip").exists():
                (CONTROLS / "flip").unlink()
                drift[0] = 1e-4  # far inside what a build would tolerate
            if (CONTROLS / "slow").exists():
                time.sleep(float((CONTROLS / "slow").read_text()) * tensor.size / (96 * 96 * 3))
            if (CONTROLS / "poison").exists() and (tensor == 255).all():
                os.abort()
            return [output + drift[0] for output in run()]

        start(self, settings, tensor, faulty, *floor)

    pipeline.CpuPipeline.__init__ = with_faults
    backends.load_backend = worker.load_backend = lambda n: Gpu() if n == "tensorrt" else load(n)
    worker.main()
