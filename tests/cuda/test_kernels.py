import ctypes
import os
import platform
import shutil
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from orbitrt.errors import EngineError, FrameError
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.cuda import checks, compiler, layout
from orbitrt.runtime.cuda.device import Device
from orbitrt.runtime.detections import MAX_CANDIDATES, Thresholds
from orbitrt.runtime.network import BOXES, SCORES, Network
from orbitrt.runtime.pipeline import Settings
from tests.standins.driver import build_kernels
from tests.standins.trt import BINDINGS

SANITIZERS = {"address,undefined": "libasan.so", "thread": "libtsan.so"}


@pytest.mark.parametrize("architecture", ["sm_87", "sm_90"])
@pytest.mark.parametrize(("file", "names"), compiler.KERNELS.items())
def test_every_kernel_compiles(file, names, architecture):
    cubin = compiler.compile_kernels(file, architecture)
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{name}\0".encode() in cubin for name in names)


def test_a_compile_is_cached_and_a_damaged_entry_is_not_used(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = compiler.compile_kernels("preprocess.cu", "sm_87")
    (entry,) = (tmp_path / "orbitrt").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert compiler.compile_kernels("preprocess.cu", "sm_87") == first
    monkeypatch.delattr(compiler.nvrtc, "nvrtcCompileProgram")
    assert compiler.compile_kernels("preprocess.cu", "sm_87") == first


def test_a_compile_error_carries_the_log():
    with pytest.raises(EngineError, match=r"sm_1: .*gpu-architecture"):
        compiler.compile_kernels("preprocess.cu", "sm_1")


def test_the_host_and_the_kernels_agree_on_their_structures(kernels):
    assert list((ctypes.c_int * 7).in_dll(ctypes.CDLL(str(kernels)), "sizes")) == [
        *(ctypes.sizeof(layout.Job), layout.FRAME_BYTES, layout.STATE_BYTES, layout.REPORT.size),
        *(layout.BOX_WORDS, MAX_CANDIDATES, layout.MAX_LEVELS),
    ]


def run_sanitized(sanitizer, folder, sources=compiler.SOURCES):
    for file in compiler.KERNELS:  # into the cache: under a sanitizer NVRTC cannot find its parts
        compiler.compile_kernels(file, "sm_87")
    library = build_kernels(
        folder, f"-fsanitize={sanitizer}", "-fno-sanitize-recover", sources=sources
    )
    runtimes = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in (SANITIZERS[sanitizer], "libstdc++.so")
    ]
    environment = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:protect_shadow_gap=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    settings = [f"{name}={value}" for name, value in environment.items()]
    # Sanitizers need fixed address ranges, which a kernel with wide randomisation may have taken.
    command = ["setarch", platform.machine(), "-R", "env", *settings, sys.executable]
    return subprocess.run(
        [*command, "-m", "tests.standins.run_checks", library], capture_output=True, text=True
    )


@pytest.mark.parametrize("sanitizer", SANITIZERS)
def test_the_kernels_match_the_cpu_under_sanitizers(sanitizer, tmp_path):
    result = run_sanitized(sanitizer, tmp_path)
    assert result.returncode == 0, result.stderr
    assert "give the CPU's boxes" in result.stdout and "match the CPU" in result.stdout


@pytest.mark.parametrize(
    ("sanitizer", "right", "wrong", "report"),
    [
        ("thread", "keys, count);\n  __syncthreads();", "keys, count);", "data race"),
        ("address,undefined", "index >= job.cells", "index > job.cells", "heap-buffer-overflow"),
    ],
)
def test_the_sanitizers_catch_a_planted_fault(sanitizer, right, wrong, report, tmp_path):
    source = shutil.copytree(compiler.SOURCES, tmp_path / "sources") / "postprocess.cu"
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    assert report in run_sanitized(sanitizer, tmp_path, source.parent).stderr


def test_the_same_calls_and_kernels_work_with_jetpack_6s_cuda():
    if not (BINDINGS / "cuda-12").exists():
        pytest.skip("the CUDA 12 bindings are not installed: run `make test`")
    script = (
        "import sys, pytest; from orbitrt.runtime.cuda import compiler; import cuda.bindings as b;"
        "assert b.__version__.startswith('12.') and compiler.version() == '12.6';"
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    folder = BINDINGS / "cuda-12"
    paths = {
        "PYTHONPATH": str(folder),
        "LD_PRELOAD": str(folder / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"),
    }
    tests = [f"{__file__}::test_every_kernel_compiles", "tests/cuda/test_driver_calls.py"]
    result = subprocess.run(
        [sys.executable, "-c", script, "-q", *tests],
        env=os.environ | paths,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def detect(network, boxes, scores, dtype=np.float16):
    device, frame = Device(), np.zeros((network.height, network.width), np.uint8)
    with closing(
        checks.kernels_alone(device, Settings(network, Camera(), Thresholds()), dtype)
    ) as run:
        with device:
            run.lanes[0].write(BOXES, boxes)
            run.lanes[0].write(SCORES, scores)
        return run.submit(frame)()


def test_fp16_duplicates_far_out_in_a_high_class_are_suppressed(gpu):
    boxes, scores = np.zeros((700, 4)), np.zeros((700, 80))
    boxes[:2] = [[3500, 2, 3600, 30], [3504, 2, 3604, 30]]
    scores[:2, 79] = [0.9, 0.8]
    found = detect(Network(32, 3840, 1, 80), boxes, scores)
    assert found.xyxy.tolist() == [[3500, 2, 3600, 30]] and found.classes.tolist() == [79]


@pytest.mark.parametrize(("box", "score"), [(1, np.nan), (np.nan, 0.9), (1, 650)])
def test_an_impossible_output_is_an_error_and_not_empty_sky(gpu, box, score):
    with pytest.raises(EngineError, match="NaN"):
        detect(Network(32, 32, 3, 1), np.full((700, 4), box), np.full((700, 1), score))


def test_counts_above_the_bit_depth_are_refused(gpu):
    settings = Settings(Network(32, 32, 1, 1, (32,)), Camera(12))
    with closing(checks.kernels_alone(Device(), settings, np.float32)) as run:
        with pytest.raises(FrameError, match="not 12-bit"):
            run.submit(np.full((40, 40), 4096, np.uint16))()
        assert len(run.submit(np.full((40, 40), 4095, np.uint16))()) == 0
