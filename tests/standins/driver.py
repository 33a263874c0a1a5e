"""A strict stand-in for the CUDA driver, which runs the real kernels on the CPU.

Work on a stream runs only when something waits for it, so a missing wait reads stale memory.
Mapped memory has another address on the "GPU" than on the host. The first call of each kind also
goes to the real binding, which checks its arguments before it finds that there is no driver.
"""

import ctypes
import functools
import itertools
import re
import subprocess
import threading
from collections import Counter, deque
from pathlib import Path

import numpy as np
from cuda.bindings import driver

from orbitrt.runtime.cuda import layout
from orbitrt.runtime.cuda.compiler import SOURCES

Status = driver.CUresult
MAPPED = 1 << 60
_LIBC = ctypes.CDLL(None)
_LIBC.malloc.restype = ctypes.c_void_p
_REAL = {name: value for name, value in vars(driver).items() if re.match("cu[A-Z]", name)}
_checked_calls = set()


def build_kernels(folder, *flags, sources=SOURCES):
    library = folder / "kernels.so"
    source = Path(__file__).with_name("cuda_on_cpu.cpp")
    command = ["g++", "-std=c++20", "-O1", "-g", "-shared", "-fPIC", "-fno-strict-aliasing", *flags]
    subprocess.run([*command, "-I", sources, source, "-o", library], check=True)
    return library


@functools.cache
def has_real_driver():
    try:
        _REAL["cuDriverGetVersion"]()
    except RuntimeError:
        return False
    return True


def _check_against_binding(name, arguments, results):
    kind = name, *map(type, arguments)
    if kind in _checked_calls or has_real_driver():
        return
    try:
        _REAL[name](*arguments)
    except RuntimeError as error:  # anything else is a wrong argument, and fails the test
        assert re.search("driver|libcuda", str(error)), error
    documented = re.findall(r"^\w+ : ", _REAL[name].__doc__.partition("Returns\n---")[2], re.M)
    assert len(documented) == len(results), f"{name} returns {documented}"
    _checked_calls.add(kind)


class Refusal(Exception):  # noqa: N818
    """Becomes the call's status."""


class Stream:
    def __init__(self):
        self.queue, self.submitted, self.done = deque(), 0, 0
        self.recording, self.spoiled = None, False

    def put(self, work):
        if self.recording is not None:
            self.recording.append(work)
        else:
            self.queue.append(work)
            self.submitted += 1

    def run(self, until=None):
        while self.done < (self.submitted if until is None else until):
            self.done += 1
            self.queue.popleft()()


class Record:
    """An event record, as a node of a graph."""

    def __init__(self, event):
        self.event = event


class DeviceArray:
    """A frame in device memory of exactly its size, filled by work queued on a stream."""

    def __init__(self, gpu, values, stream=1):
        values = np.ascontiguousarray(values)
        pointer = gpu.allocate(values.nbytes, gpu.foreign)
        gpu.objects[stream].put(lambda: ctypes.memmove(pointer, values.ctypes.data, values.nbytes))
        self.__cuda_array_interface__ = {
            "version": 3,
            "data": (pointer, False),
            "shape": values.shape,
            "typestr": values.dtype.str,
            "strides": None,
            "stream": stream,
        }


class Gpu:
    def __init__(self, library, *, integrated=True):
        self.kernels, self.integrated = ctypes.CDLL(str(library)), integrated
        self.calls, self.failures = Counter(), {}
        self.allocations, self.pinned, self.foreign = {}, {}, {}
        self.objects, self.events = {1: Stream()}, {}
        self._handles, self._local = itertools.count(0x100), threading.local()
        self._lock, self._initialised = threading.RLock(), False

    def install(self, patch):
        for name in _REAL:
            patch.setattr(driver, name, self._entry_point(name))
        return self

    def _entry_point(self, name):
        def call(*arguments):
            assert self._initialised or name == "cuInit", f"{name} before cuInit"
            if not re.match("cuInit|cuDevice|cuCtxPush", name):
                self.require_context()
            with self._lock:
                self.calls[name] += 1
                try:
                    if name in self.failures:
                        raise Refusal(self.failures[name])
                    result = getattr(self, name)(*arguments)
                except Refusal as refusal:
                    return refusal.args[0], None
                results = () if result is None else (result,)
                _check_against_binding(name, arguments, results)
                return Status.CUDA_SUCCESS, *results

        call.__name__ = name
        return call

    # What the other stand-ins and the tests use.

    @property
    def contexts(self):
        return vars(self._local).setdefault("contexts", [])

    def require_context(self):
        assert self.contexts, "no context is current on this thread"

    def stream(self, handle):
        assert isinstance(self.objects[int(handle)], Stream)
        return self.objects[int(handle)]

    def new_stream(self):
        return int(self._new(driver.CUstream, Stream()))

    def allocate(self, size, into):
        pointer = _LIBC.malloc(ctypes.c_size_t(size))  # so that AddressSanitizer knows its ends
        ctypes.memset(pointer, 0xA5, size)
        into[pointer] = size
        return pointer

    def on_device(self, pointer, size):
        """Where the CPU finds these bytes of device or mapped memory."""
        spans = self.pinned if pointer & MAPPED else self.allocations | self.foreign
        pointer &= ~MAPPED
        assert self._within(spans, pointer, size), f"{size} bytes at {pointer:#x} are not the GPU's"
        return pointer

    def array(self, pointer, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        memory = (ctypes.c_char * size).from_address(self.on_device(pointer, size))
        return np.frombuffer(memory, dtype).reshape(shape)

    def leaks(self):
        return [*self.allocations, *self.pinned, *(set(self.objects) - {1})]

    @staticmethod
    def _within(spans, pointer, size):
        return any(start <= pointer and pointer + size <= start + n for start, n in spans.items())

    def _new(self, kind, value):
        self.objects[handle := next(self._handles)] = value
        return kind(handle)

    def _destroy(self, handle):
        del self.objects[int(handle)]

    def _require_no_capture(self):
        streams = (value for value in self.objects.values() if isinstance(value, Stream))
        assert all(stream.recording is None for stream in streams), "not allowed in a capture"

    # The driver's own functions.

    def cuInit(self, flags):
        self._initialised = True

    def cuDeviceGet(self, ordinal):
        return driver.CUdevice(ordinal)

    def cuDeviceGetName(self, length, device):
        return b"Stand-in".ljust(length, b"\0")

    def cuDeviceGetAttribute(self, attribute, device):
        known = {"MAJOR": 8, "MINOR": 7, "INTEGRATED": int(self.integrated), "COUNT": 8}
        known["SUPPORTED"] = int(not self.integrated)  # of pinning read-only memory
        return known[attribute.name.rpartition("_")[2]]

    def cuDevicePrimaryCtxRetain(self, device):
        return driver.CUcontext(0xC0)

    def cuCtxPushCurrent(self, context):
        assert int(context) == 0xC0
        self.contexts.append(context)

    def cuCtxPopCurrent(self):
        return self.contexts.pop()

    def cuMemAlloc(self, size):
        self._require_no_capture()
        assert size > 0
        return driver.CUdeviceptr(self.allocate(size, self.allocations))

    def cuMemFree(self, pointer):
        del self.allocations[int(pointer)]
        _LIBC.free(ctypes.c_void_p(int(pointer)))

    def cuMemHostRegister(self, pointer, size, flags):
        assert flags & driver.CU_MEMHOSTREGISTER_DEVICEMAP
        if any(start < pointer + size and pointer < start + n for start, n in self.pinned.items()):
            raise Refusal(Status.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
        self.pinned[pointer] = size

    def cuMemHostUnregister(self, pointer):
        del self.pinned[pointer]

    def cuMemHostGetDevicePointer(self, pointer, flags):
        assert flags == 0 and self._within(self.pinned, pointer, 1)
        return driver.CUdeviceptr(pointer | MAPPED)

    def cuPointerGetAttribute(self, attribute, pointer):
        assert attribute.name == "CU_POINTER_ATTRIBUTE_DEVICE_POINTER"
        if not self._within(self.allocations | self.foreign, pointer, 1):
            raise Refusal(Status.CUDA_ERROR_INVALID_VALUE)
        return pointer

    def cuMemcpyHtoDAsync(self, to, source, size, stream):
        assert not (to | source) & MAPPED
        self.stream(stream).put(lambda: ctypes.memmove(self.on_device(to, size), source, size))

    def cuMemcpyDtoHAsync(self, to, source, size, stream):
        self.stream(stream).put(lambda: ctypes.memmove(to, self.on_device(source, size), size))

    def cuStreamCreate(self, flags):
        return self._new(driver.CUstream, Stream())

    def cuStreamSynchronize(self, stream):
        self._require_no_capture()
        self.stream(stream).run()

    def cuStreamDestroy(self, stream):
        assert not self.stream(stream).queue, "a stream was destroyed with work still queued"
        self._destroy(stream)

    def cuEventCreate(self, flags):
        return self._new(driver.CUevent, "event")

    def cuEventRecord(self, event, stream):
        self.cuEventRecordWithFlags(event, stream, 0)

    def cuEventRecordWithFlags(self, event, stream, flags):
        assert self.objects[int(event)] == "event"
        stream = self.stream(stream)
        if stream.recording is None:
            assert flags == 0, "an external record is only valid in a capture"
            self.events[int(event)] = stream, stream.submitted
        elif flags:
            stream.recording.append(Record(int(event)))
        else:
            self.events.pop(int(event), None)  # inside the graph, where the host cannot wait on it

    def cuEventSynchronize(self, event):
        stream, position = self.events[int(event)]
        stream.run(position)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.stream(stream).put(functools.partial(Stream.run, *self.events[int(event)]))

    def cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        return self._new(driver.CUmodule, image)

    def cuModuleGetFunction(self, module, name):
        assert b".text." + name + b"\0" in self.objects[int(module)]
        return driver.CUfunction(ctypes.cast(self.kernels[name.decode()], ctypes.c_void_p).value)

    def cuLaunchKernel(self, function, *launch):
        blocks, _, _, threads, _, _, shared, stream, arguments, extra = launch
        assert launch[1:3] == launch[4:6] == (1, 1) and shared == extra == 0
        assert blocks > 0 and 0 < threads <= 1024
        job = layout.Job.from_buffer_copy(
            ctypes.string_at(
                ctypes.c_void_p.from_address(arguments).value, ctypes.sizeof(layout.Job)
            )
        )
        self.stream(stream).put(
            functools.partial(self._run_kernel, int(function), blocks, threads, job)
        )

    def _run_kernel(self, function, blocks, threads, job):
        job = layout.Job.from_buffer_copy(job)
        sizes = {
            "request": layout.FRAME_BYTES,
            "report": layout.REPORT.size,
            "found": 24 * job.max_detections,
            "state": layout.STATE_BYTES,
            "keys": 8 * job.cells * (1 if job.needs_nms else job.classes),
            "candidates": 24 * 4096,
            "tone_curve": 4 * (job.white_level + 1),
            "input": job.channels * job.height * job.width * (4 >> job.half_input),
            "boxes": job.cells * 4 * job.bins * (4 >> job.half_boxes),
            "scores": job.cells * job.classes * (4 >> job.half_scores),
        }
        for name in ("input", "boxes", "scores"):
            assert not getattr(job, name) & MAPPED, "engine tensors belong in device memory"
        for name, size in sizes.items():
            setattr(job, name, self.on_device(getattr(job, name), size))
        if function == ctypes.cast(self.kernels.preprocess, ctypes.c_void_p).value:
            self._translate_pixels(job.state)
        self.kernels.launch(ctypes.c_void_p(function), blocks, threads, ctypes.byref(job))

    def _translate_pixels(self, frame):
        pixels = ctypes.c_uint64.from_address(frame)
        fields = layout.FRAME_GEOMETRY.unpack(
            ctypes.string_at(frame + 16, layout.FRAME_GEOMETRY.size)
        )
        (height, width, channels, deep, pixel_format) = fields[3:8]
        if height:
            height = height * 3 // 2 if layout.PIXEL_FORMATS[pixel_format] == "nv12" else height
            reach = (np.array([height, width, channels]) - 1) * fields[:3]
            low, high = int(reach.clip(max=0).sum()), int(reach.clip(min=0).sum()) + 1 + deep
            pixels.value = self.on_device(pixels.value + low, high - low) - low

    def cuStreamBeginCapture(self, stream, mode):
        assert int(stream) != 1 and mode.name.endswith("THREAD_LOCAL")
        self._require_no_capture()
        self.stream(stream).recording, self.stream(stream).spoiled = [], False

    def cuStreamEndCapture(self, stream):
        stream = self.stream(stream)
        nodes, stream.recording = stream.recording, None
        assert nodes is not None
        if stream.spoiled:
            raise Refusal(Status.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return self._new(driver.CUgraph, nodes)

    def cuGraphInstantiate(self, graph, flags):
        return self._new(driver.CUgraphExec, tuple(self.objects[int(graph)]))

    def cuGraphLaunch(self, graph, stream):
        assert isinstance(self.objects[int(graph)], tuple)
        for node in self.objects[int(graph)]:
            if isinstance(node, Record):
                self.cuEventRecord(node.event, stream)
            else:
                self.stream(stream).put(node)

    cuEventDestroy = cuModuleUnload = cuGraphDestroy = cuGraphExecDestroy = _destroy
