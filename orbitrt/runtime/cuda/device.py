"""The CUDA driver, with every status checked: the context, memory, streams and graphs."""

import mmap
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver

from orbitrt.errors import EngineError, one_line

_SUCCESS = driver.CUresult.CUDA_SUCCESS


class CudaError(EngineError):
    """A driver call failed. After a fault on the GPU, only a new process can use it again."""


def call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    """Call the driver, raise unless it succeeds, and return its last result."""
    answer = function(*arguments)
    if answer[0] != _SUCCESS:
        raise CudaError(f"{function.__name__} failed with {answer[0].name}: run `orbitrt doctor`")
    return answer[-1]


class Device:
    """The first visible GPU. `with device:` makes it current on any thread, and restores after.

    It uses the primary context, which TensorRT, torch and CuPy share.
    """

    def __init__(self) -> None:
        try:
            call(driver.cuInit, 0)
        except RuntimeError as error:
            raise CudaError(f"there is no CUDA driver: {one_line(error)}") from error
        handle = call(driver.cuDeviceGet, 0)

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(call(driver.cuDeviceGetAttribute, key, handle))

        major, minor = (attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"
        self.integrated = bool(attribute("INTEGRATED"))
        self.pins_read_only = bool(attribute("READ_ONLY_HOST_REGISTER_SUPPORTED"))
        name = call(driver.cuDeviceGetName, 128, handle).split(b"\0")[0].decode()
        self.description = f"{name} ({self.architecture}, {attribute('MULTIPROCESSOR_COUNT')} SMs)"
        # Never released: the context would be torn down and rebuilt between two engines.
        self._context = call(driver.cuDevicePrimaryCtxRetain, handle)

    def __enter__(self) -> None:
        call(driver.cuCtxPushCurrent, self._context)

    def __exit__(self, *_: object) -> None:
        call(driver.cuCtxPopCurrent)


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def host_pages(size: int) -> np.ndarray:
    """Bytes to pin. Python owns them, so an array on them outlives the pipeline safely."""
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)


class Resources(ExitStack):
    """Whatever is made here is released, last first, on `close`. Use it inside `with device:`."""

    # The driver pins a range once for the whole process, though two detectors may share it.
    _pins: Counter[tuple[int, int]] = Counter()  # noqa: RUF012
    _pins_lock = threading.RLock()

    def _own(self, handle: Any, release: Callable[..., Any]) -> Any:
        self.callback(call, release, handle)
        return handle

    def allocate(self, size: int) -> int:
        return int(self._own(call(driver.cuMemAlloc, size), driver.cuMemFree))

    def stream(self) -> Any:
        flags = int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return self._own(call(driver.cuStreamCreate, flags), driver.cuStreamDestroy)

    def event(self) -> Any:
        flags = int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        return self._own(call(driver.cuEventCreate, flags), driver.cuEventDestroy)

    def module(self, image: bytes) -> Any:
        return self._own(call(driver.cuModuleLoadData, image), driver.cuModuleUnload)

    def pin(self, memory: np.ndarray) -> int:
        """Page-lock host bytes and map them. Returns their address as the GPU sees it."""
        span = address_of(memory), memory.nbytes
        flags = driver.CU_MEMHOSTREGISTER_DEVICEMAP
        if not memory.flags.writeable:
            flags |= driver.CU_MEMHOSTREGISTER_READ_ONLY
        with self._pins_lock:
            if not self._pins[span]:
                call(driver.cuMemHostRegister, *span, flags)
            self._pins[span] += 1
        self.callback(self._unpin, memory)
        return int(call(driver.cuMemHostGetDevicePointer, span[0], 0))

    def _unpin(self, memory: np.ndarray) -> None:
        span = address_of(memory), memory.nbytes
        with self._pins_lock:
            self._pins[span] -= 1
            if not self._pins[span]:
                del self._pins[span]
                call(driver.cuMemHostUnregister, span[0])

    def capture(self, stream: Any, enqueue: Callable[[], None]) -> Any:
        """Record what `enqueue` puts on the stream as a graph, ready to launch."""
        # Thread-local, so that other threads may go on using CUDA meanwhile.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(driver.cuStreamBeginCapture, stream, mode)
        try:
            enqueue()
        finally:  # a stream that is left capturing can run nothing
            graph = self._own(call(driver.cuStreamEndCapture, stream), driver.cuGraphDestroy)
        return self._own(call(driver.cuGraphInstantiate, graph, 0), driver.cuGraphExecDestroy)


def upload(address: int, values: np.ndarray, stream: Any) -> None:
    values = np.ascontiguousarray(values)
    call(driver.cuMemcpyHtoDAsync, address, address_of(values), values.nbytes, stream)
    call(driver.cuStreamSynchronize, stream)


def download(address: int, shape: tuple[int, ...], dtype: Any, stream: Any) -> np.ndarray:
    values = np.empty(shape, dtype)
    call(driver.cuMemcpyDtoHAsync, address_of(values), address, values.nbytes, stream)
    call(driver.cuStreamSynchronize, stream)
    return values
