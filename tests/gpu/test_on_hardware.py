"""What the stand-ins cannot show. Skipped without a GPU; `make gpu-check` runs it."""

import mmap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from orbitrt.runtime.cuda import checks
from orbitrt.runtime.cuda.device import Device
from orbitrt.runtime.network import Network
from orbitrt.runtime.pipeline import CpuPipeline, Settings
from tests.gpu.engines import Cut, open_pipeline
from tests.support import scenes

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

SETTINGS = Settings(Network(96, 96, 3, 2, (8, 16, 32), 16))


@pytest.fixture(scope="module")
def pipeline(net):
    with closing(open_pipeline(Cut(net).cuda(), SETTINGS, torch.float32)) as pipeline:
        yield pipeline


def identical(found, expected):
    return len(found) > 0 and found.matches(expected, pixels=1e-3, score=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_kernels_match_the_cpu(seed):
    assert "match the CPU" in checks.check_preprocess(Device(), seed)
    assert "the CPU's boxes" in checks.check_postprocess(Device(), seed)


def test_a_captured_graph_gives_the_cpus_boxes_on_changing_frames(pipeline, net, frames):
    tensor, module = np.zeros((1, 3, 96, 96), np.float32), Cut(net)
    cpu = CpuPipeline(
        SETTINGS, tensor, lambda: [x[0].numpy() for x in module(torch.from_numpy(tensor))]
    )
    assert pipeline.captured
    for frame in frames * 2:
        found, expected = (each.submit(frame)() for each in (pipeline, cpu))
        found, expected = (each[np.argsort(each.xyxy.sum(1))] for each in (found, expected))
        assert len(found) and found.matches(expected, pixels=1, score=0.03)


def test_pinned_frames_are_read_in_place_and_may_be_refilled_once_read(pipeline, rng):
    frames = [scenes.scene(rng)[0] for _ in range(40)]
    expected, ring = [pipeline.submit(frame)() for frame in frames], mmap.mmap(-1, 1 << 20)
    pipeline.register(np.frombuffer(ring, np.uint8))
    slot = np.ndarray((96, 96, 3), np.uint8, ring, 4096)
    for buffer in (pipeline.frame_buffer((96, 96, 3), np.uint8), slot):
        pending = []
        for frame in frames:
            buffer[:] = frame
            pending.append(pipeline.submit(buffer))
            pipeline.wait_until_read()
        assert all(
            identical(collect(), each) for collect, each in zip(pending, expected, strict=True)
        )


def test_a_torch_tensor_is_read_after_its_stream_has_written_it(pipeline, frames):
    expected, source = pipeline.submit(frames[1])(), torch.from_numpy(frames[1]).cuda()
    planes = torch.zeros_like(source).permute(2, 0, 1).contiguous()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        planes.copy_(source.permute(2, 0, 1))
        assert identical(pipeline.submit(planes.permute(1, 2, 0))(), expected)


def test_a_cupy_array(pipeline, frames):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        assert identical(pipeline.submit(cupy.asarray(frames[1]))(), pipeline.submit(frames[1])())


def test_a_thread_that_has_never_used_cuda(pipeline, frames):
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(lambda: pipeline.submit(frames[0])()).result()
    assert identical(found, pipeline.submit(frames[0])())


def test_device_memory_is_flat_over_changing_sizes(pipeline, rng):
    sky = scenes.sky(rng, 3000, 3000)
    pipeline.submit(sky)()
    free, _ = torch.cuda.mem_get_info()
    for _ in range(300):
        pipeline.submit(sky[: rng.integers(8, 3000), : rng.integers(8, 3000)])()
    # On a Jetson the figure is the whole board's, which other processes move a little.
    assert free - torch.cuda.mem_get_info()[0] < (64 << 20 if Device().integrated else 1)
