import json
import struct
import subprocess
import sys
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from orbitrt import Detector, OrbitrtError
from orbitrt.errors import EngineError, FrameError
from orbitrt.runtime import engines
from orbitrt.runtime.backends.openvino import OpenVino
from orbitrt.runtime.boxes import iou
from tests.support import scenes

ENGINE = "engines/int8-96x96.openvino"


def test_a_jetson_that_falls_back_to_its_cpu_says_so(bundle, monkeypatch, caplog):
    monkeypatch.setattr("orbitrt.runtime.backends.JETSON_RELEASE", bundle)
    monkeypatch.setattr("orbitrt.runtime.backends._is_installed", lambda name: False)
    assert Detector(bundle).backend == "onnxruntime"
    assert "GPU is NOT IN USE" in caplog.text


def finds(found, rows):
    rows = np.array(rows)
    overlap = iou(rows[:, None, :4], found.xyxy) * (rows[:, 4:] == found.classes)
    return len(found) == len(rows) and (overlap.max(1) > 0.6).all()


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("variant", ["int8", "fp16", "fp32"])
def test_it_finds_the_objects_in_the_frames_own_pixels(own_bundle, backend, variant, rng):
    frame, rows = scenes.scene(rng, 300, 400)
    with Detector(own_bundle, 0.5, 0.5, backend=backend, variant=variant) as detector:
        assert detector.names == scenes.NAMES and detector.backend == backend
        assert finds(detector(frame), rows)


def test_deep_frames_work_with_the_bundles_depth_or_the_callers(deep_bundle, own_bundle, rng):
    frame, rows = scenes.scene(rng)
    assert finds(Detector(deep_bundle, 0.5, 0.5)(scenes.as_deep(frame)), rows)
    assert finds(Detector(own_bundle, 0.5, 0.5, bit_depth=12)(frame.astype(np.uint16) * 16), rows)
    with pytest.raises(FrameError, match="ambiguous"):
        Detector(own_bundle)(frame.astype(np.uint16))
    with pytest.raises(OrbitrtError, match="12-bit camera"):
        Detector(deep_bundle, bit_depth=16)


def test_bayer_frames(own_bundle, rng):
    frame, rows = scenes.scene(rng, 384, 384)
    y, x = np.mgrid[:384, :384]
    mosaic = frame[y, x, 2 - y % 2 - x % 2]
    assert finds(Detector(own_bundle, 0.5, 0.5, pixel_format="bayer_rggb")(mosaic), rows)


def test_four_threads_and_a_stream_each_get_their_own_result(bundle, frames):
    detector = Detector(bundle)
    expected = [detector(frame) for frame in frames] * 20
    with ThreadPoolExecutor(4) as pool:
        for results in (pool.map(detector, frames * 20), detector.stream(frames * 20)):
            pairs = list(zip(results, expected, strict=True))
            assert all(len(a) and a.matches(b, pixels=0, score=0) for a, b in pairs)


def test_memory_stays_flat_over_changing_sizes(bundle, rng):
    detector, sky = Detector(bundle), scenes.sky(rng, 500, 500)

    def held_after(count):
        for _ in range(count):
            detector(sky[: rng.integers(8, 500), : rng.integers(8, 500)])
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        warm = held_after(300)
        assert held_after(1000) - warm < 50_000
    finally:
        tracemalloc.stop()


def test_a_closed_detector_says_so(bundle, frames):
    with Detector(bundle) as detector:
        pass
    with pytest.raises(OrbitrtError, match="closed"):
        detector(frames[0])


@pytest.mark.parametrize(
    "name",
    ["int8-96x96/cpu.onnx", "fp32-96x96/gpu.onnx", "golden/frames.npz", "manifest.json", ENGINE],
)
def test_one_flipped_bit_in_any_file_is_refused(own_bundle, name):
    files = json.loads((own_bundle / "manifest.json").read_text())["files"]
    path = own_bundle / (
        name if (own_bundle / name).exists() else next(f for f in files if "fp32" in f)
    )
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(OrbitrtError, match=f"{path.name}: damaged"):
        Detector(own_bundle)


@pytest.mark.parametrize("length", [2, 10**9])
def test_an_ultralytics_engine_file_is_never_run(own_bundle, length):
    (own_bundle / ENGINE).write_bytes(struct.pack("<i", length) + b"{}ftrt")
    with pytest.raises(EngineError, match=r"not written by orbitrt.*orbitrt build"):
        Detector(own_bundle)


def test_a_newer_format_is_named(own_bundle):
    (own_bundle / "manifest.json").write_text('{"format_version": 3}')
    with pytest.raises(OrbitrtError, match="format 3 is from a newer orbitrt"):
        Detector(own_bundle)


def test_an_engine_from_another_machine_is_rebuilt(own_bundle, monkeypatch):
    monkeypatch.setattr(OpenVino, "fingerprint", lambda self: "another CPU")
    Detector(own_bundle)
    assert b'"built_for":"another CPU"' in (own_bundle / ENGINE).read_bytes()


def test_an_engine_from_another_model_is_rebuilt(own_bundle):
    Detector(own_bundle, variant="fp32")
    (own_bundle / "engines/fp32-96x96.openvino").replace(own_bundle / ENGINE)
    foreign = (own_bundle / ENGINE).read_bytes()
    Detector(own_bundle)
    assert (own_bundle / ENGINE).read_bytes() != foreign


def test_a_read_only_bundle_still_runs(own_bundle, frames, monkeypatch):
    def refuse(path, content):
        raise OrbitrtError("Read-only file system")

    monkeypatch.setattr(engines, "write_file", refuse)
    assert len(Detector(own_bundle, backend="onnxruntime")(frames[0]))


def test_a_backend_that_was_asked_for_and_is_missing_is_an_error(bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with pytest.raises(OrbitrtError, match=r"tensorrt is not installed.*\[tensorrt\]"):
        Detector(bundle, backend="tensorrt")


def test_detecting_loads_no_ground_library_and_no_telemetry(bundle):
    script = (
        "import os, sys, numpy; from orbitrt import Detector;"
        "Detector(sys.argv[1])(numpy.zeros((9, 9), 'u1'));"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], *sys.modules)"
    )
    command = ["env", "-u", "ORT_DISABLE_TELEMETRY", sys.executable, "-c", script, bundle]
    disabled, *modules = subprocess.check_output(command, text=True).split()
    assert disabled == "1" and "openvino" in modules
    assert not {"torch", "modelopt", "onnx", "scipy", "openvino_telemetry"} & set(modules)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_stored_bundle_of_format_1_still_opens(backend, tmp_path):
    """Never write this archive again: it stands for what users have on disk."""
    with tarfile.open(Path(__file__).with_name("bundle-format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    frame = np.zeros((32, 32), np.uint8)
    frame[8:16, 16:24] = 255
    with Detector(tmp_path, backend=backend) as detector:
        assert detector(frame).to_json(detector.names) == [
            {
                "xyxy": [16, 8, 24, 16],
                "score": pytest.approx(0.88, abs=0.01),
                "class": 0,
                "name": "bright cell",
            }
        ]
