"""The real host code, end to end, over the stand-ins for the driver and TensorRT."""

import mmap
import shutil
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnxruntime as ort
import pytest

from orbitrt import Detector
from orbitrt.errors import EngineError, FrameError
from orbitrt.export.pipeline import ExportOptions, export
from orbitrt.runtime.cuda import intake
from orbitrt.runtime.cuda.device import CudaError
from tests.standins.driver import DeviceArray, Status
from tests.support import scenes

both_kinds = pytest.mark.parametrize("gpu", ["integrated", "discrete"], indirect=True)


@pytest.fixture
def detector(own_bundle, build):
    build(own_bundle, "fp32")
    with Detector(own_bundle, variant="fp32") as detector:
        assert detector.backend == "tensorrt"
        yield detector


@pytest.fixture
def on_cpu(bundle):
    with Detector(bundle, variant="fp32", backend="onnxruntime") as detector:
        yield detector


def agree(found, expected, pixels=1.0, score=0.03):
    """The same boxes, in any order. The two resizes round a count apart now and then."""
    found, expected = (each[np.argsort(each.xyxy.sum(1))] for each in (found, expected))
    return len(found) > 0 and found.matches(expected, pixels=pixels, score=score)


def identical(found, expected):
    return len(found) > 0 and found.matches(expected, pixels=0, score=0)


def test_it_gives_the_cpu_backends_boxes(gpu, detector, on_cpu, frames):
    for frame in (*frames, frames[3][::-1, 100:500], frames[0][..., ::-1]):
        assert agree(detector(frame), on_cpu(frame))


def test_it_gives_the_cpu_backends_boxes_on_real_images(shared, build, tmp_path):
    options = ExportOptions("fp32", backend="onnxruntime")
    folder = export(shared / "peer/yolov8n-spark.onnx", tmp_path / "peer", options).folder
    build(folder)
    with Detector(folder) as detector, Detector(folder, backend="onnxruntime") as on_cpu:
        for path in sorted((shared / "data/spark/train/images").iterdir())[:6]:
            frame = cv2.imread(str(path))
            assert detector(frame).matches(on_cpu(frame), pixels=0.01, score=1e-4)
        assert len(detector(frame))


def test_a_deep_camera_gives_the_cpu_backends_boxes(deep_bundle, build, frames, tmp_path):
    folder = shutil.copytree(deep_bundle, tmp_path / "deep")
    build(folder, "fp32")
    frame = scenes.as_deep(frames[1])
    with Detector(folder, variant="fp32") as detector:
        assert agree(detector(frame), Detector(folder, variant="fp32", backend="openvino")(frame))


def test_a_frame_costs_one_launch_and_no_allocation_at_any_size(gpu, detector, rng):
    gpu.calls.clear()
    for _ in range(12):
        detector(scenes.sky(rng, *rng.integers(8, 900, 2)))
    assert gpu.calls == {
        "cuGraphLaunch": 12,
        "cuStreamSynchronize": 12,
        "cuCtxPushCurrent": 24,
        "cuCtxPopCurrent": 24,
    }


def test_a_frame_larger_than_the_staging_needs_no_more_memory(gpu, detector, on_cpu, frames):
    frame = cv2.resize(frames[0], (2900, 2400), interpolation=cv2.INTER_NEAREST)
    assert frame.nbytes > intake.STAGING_BYTES
    held = gpu.leaks()
    assert agree(detector(frame), on_cpu(frame))
    assert gpu.leaks() == held


@both_kinds
def test_a_frame_buffer_and_a_ring_are_read_in_place(gpu, detector, frames, monkeypatch):
    frame, ring = frames[1], mmap.mmap(-1, 1 << 20)
    expected = detector(frame)
    detector.register(ring)
    detector.register(ring)
    slot = np.ndarray(frame.shape, np.uint8, ring, 4096, (1024, 3, 1))
    monkeypatch.delattr(intake.np, "copyto")
    for buffer in (detector.frame_buffer(frame.shape), slot):
        buffer[:] = frame
        gpu.calls.clear()
        assert identical(detector(buffer), expected)
        assert not gpu.calls["cuMemcpyHtoDAsync"]


def test_two_detectors_share_a_ring_and_buffers_outlive_them(detector, own_bundle, frames):
    buffer = detector.frame_buffer(frames[0].shape)
    buffer[:] = frames[0]
    with Detector(own_bundle, variant="fp32") as second:
        second.register(buffer)
        expected = detector(buffer)
        detector.close()
        assert identical(second(buffer), expected)
    assert np.array_equal(buffer, frames[0])


@both_kinds
def test_a_ring_that_is_unregistered_can_be_freed(gpu, detector, frames):
    ring = mmap.mmap(-1, 1 << 20)
    detector.register(ring)
    gpu.calls.clear()
    detector.unregister(ring)
    ring.close()
    assert gpu.calls["cuMemHostUnregister"] == 1 and len(detector.time_stages(frames[0])) == 2
    detector.register(mmap.mmap(-1, 1 << 20, prot=mmap.PROT_READ))
    assert gpu.calls["cuMemHostRegister"] == (0 if gpu.integrated else 1)


def test_a_device_array_goes_in_with_no_copy_after_its_stream(gpu, detector, frames):
    expected, stream = detector(frames[1]), gpu.new_stream()
    gpu.calls.clear()
    assert identical(detector(DeviceArray(gpu, frames[1], stream)), expected)
    assert not gpu.calls["cuMemcpyHtoDAsync"]
    del gpu.objects[stream]


def test_a_device_array_from_elsewhere_is_refused(gpu, detector, frames):
    array = DeviceArray(gpu, frames[0])
    array.__cuda_array_interface__["data"] = (0x1000, False)
    with pytest.raises(FrameError, match="primary context"):
        detector(array)


def test_a_stream_keeps_two_in_flight_even_over_one_reused_buffer(gpu, detector, rng):
    frames = [scenes.scene(rng)[0] for _ in range(5)]
    expected, buffer = [detector(frame) for frame in frames], detector.frame_buffer((96, 96, 3))

    def camera():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    gpu.calls.clear()
    results = detector.stream(camera())
    first = next(results)
    assert gpu.calls["cuGraphLaunch"] == 2
    assert all(map(identical, [first, *results], expected))


def test_a_bad_frame_in_a_stream_fails_in_its_turn(detector, frames):
    results = detector.stream([frames[0], frames[1].astype(float)])
    assert identical(next(results), detector(frames[0]))
    with pytest.raises(FrameError, match="float64"):
        next(results)


def test_four_threads_each_get_their_own_result(detector, frames):
    expected = [detector(frame) for frame in frames]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(identical, pool.map(detector, frames * 2), expected * 2))


def test_tiles_give_the_cpu_backends_boxes(detector, own_bundle, rng):
    frame = np.hstack([scenes.scene(rng)[0] for _ in range(3)])
    with (
        Detector(own_bundle, variant="fp32", tile=True) as tiled,
        Detector(own_bundle, variant="fp32", tile=True, backend="onnxruntime") as on_cpu,
    ):
        assert agree(tiled(frame), on_cpu(frame))


@pytest.mark.parametrize("fault", ["capture fails", "capture records nothing"])
def test_a_bad_capture_never_replays_old_boxes(
    tensorrt, detector, own_bundle, frames, fault, caplog
):
    tensorrt.faults.add(fault)
    with Detector(own_bundle, variant="fp32") as uncaptured:
        assert all(identical(uncaptured(frame), detector(frame)) for frame in frames[:3])
    assert "runs slower" in caplog.text


def test_a_gpu_fault_is_raised(gpu, detector, frames):
    gpu.failures["cuGraphLaunch"] = Status.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        detector(frames[0])


def test_a_launch_that_does_nothing_is_not_taken_for_a_result(gpu, detector, frames):
    detector(frames[0])
    gpu.cuGraphLaunch = lambda graph, stream: None
    with pytest.raises(EngineError, match="earlier frame"):
        detector(frames[1])


@pytest.fixture
def cuda_provider(gpu, monkeypatch):
    """ONNX Runtime's CPU provider posing as the CUDA one, with its runs queued on the stream."""
    real = ort.InferenceSession

    class Binding:
        def __init__(self, session):
            self.inner = real.io_binding(session)

        def _bind(self, method, name, device, index, dtype, shape, pointer):
            assert (device, index) == ("cuda", 0)
            method(name, "cpu", 0, dtype, shape, gpu.array(pointer, shape, dtype).ctypes.data)

        def bind_input(self, *arguments):
            self._bind(self.inner.bind_input, *arguments)

        def bind_output(self, *arguments):
            self._bind(self.inner.bind_output, *arguments)

    class Session(real):
        starts = True

        def __init__(self, graph, options, providers, **more):
            super().__init__(graph, options, ["CPUExecutionProvider"], **more)
            self.asked = providers[0]

        def get_providers(self):
            return [self.asked[0]] if self.starts else ["CPUExecutionProvider"]

        def io_binding(self):
            return Binding(self) if isinstance(self.asked, tuple) else super().io_binding()

        def run_with_iobinding(self, binding, options=None):
            if not isinstance(binding, Binding):
                return super().run_with_iobinding(binding, options)
            stream = gpu.stream(self.asked[1]["user_compute_stream"])
            assert stream.recording is None, "ONNX Runtime must not be captured"
            return stream.put(lambda: real.run_with_iobinding(self, binding.inner, options))

    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    return Session


def test_onnx_runtime_runs_in_the_same_pipeline(gpu, on_cpu, cuda_provider, own_bundle, frames):
    with Detector(own_bundle, variant="fp32", backend="onnxruntime-cuda") as detector:
        assert all(agree(detector(frame), on_cpu(frame)) for frame in frames)
    assert gpu.calls["cuLaunchKernel"] and not gpu.calls["cuGraphLaunch"]


def test_a_cuda_provider_that_fell_back_to_the_cpu_is_an_error(cuda_provider, own_bundle):
    cuda_provider.starts = False
    with pytest.raises(EngineError, match="could not start its CUDA provider"):
        Detector(own_bundle, backend="onnxruntime-cuda")
