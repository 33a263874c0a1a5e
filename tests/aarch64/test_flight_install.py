"""The flight install on an emulated ARM CPU. `.ci/run` lists the programs that it needs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from orbitrt import Detector

pytestmark = pytest.mark.aarch64

ROOT = Path(__file__).parents[2]
# JetPack: its Python, and Ubuntu's glibc.
JETPACKS = {"6": ("3.10", "aarch64-manylinux_2_35"), "7.2": ("3.12", "aarch64-manylinux_2_39")}


def output(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def uv(command, jetpack, *arguments):
    python, platform = JETPACKS[jetpack]
    target = "--python-version", python, "--python-platform", platform, "--python", sys.executable
    return output(sys.executable, "-m", "uv", "pip", command, "--system-certs", *target, *arguments)


def accelerator(jetpack):
    stage = rf"AS jetpack-{re.escape(jetpack)}\n.*ACCELERATOR=(\w+)"
    return re.search(stage, (ROOT / "Dockerfile.jetson").read_text())[1]


@pytest.mark.parametrize("jetpack", JETPACKS)
@pytest.mark.parametrize("stage", ["flight", "toolbox"])
def test_each_stage_resolves_to_wheels(jetpack, stage):
    extras = [accelerator(jetpack), *(["export"] if stage == "toolbox" else [])]
    options = [f"--extra={extra}" for extra in extras]
    # The images have no compiler. antlr4 has no wheel, but is pure Python.
    options += ["--only-binary=:all:", "--no-binary=antlr4-python3-runtime"]
    pinned = uv(
        "compile", jetpack, ROOT / "pyproject.toml", "-c", ROOT / "constraints.txt", *options
    )
    versions = dict(re.findall(r"^([\w.-]+)==(\S+)", pinned, re.MULTILINE))
    assert versions["cuda-bindings"].startswith("12." if jetpack == "6" else "13.")
    assert ("torch" in versions) == ("nvidia-modelopt" in versions) == (stage == "toolbox")
    assert "onnxruntime" in versions and "onnxruntime-gpu" not in versions


@pytest.fixture(scope="module")
def interpreter(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("arm") / "python"
    arguments = (
        "--platform",
        "linux-aarch64",
        "--no-pyc",
        "-c",
        "conda-forge",
        "python=3.10",
        "libstdcxx",
    )
    output("micromamba", "create", "--yes", "--prefix", prefix, *arguments)
    return prefix


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "orbitrt", source / "orbitrt")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    output(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", source, source)
    return next(source.glob("*.whl"))


@pytest.mark.parametrize(("requirement", "major"), [("numpy==1.26.*", "1"), ("numpy>=2", "2")])
def test_it_builds_detects_and_compiles_its_kernels(
    interpreter, wheel, requirement, major, own_bundle, frames, tmp_path
):
    site = tmp_path / "site"
    # The wheel of NVRTC stands for the one that JetPack brings.
    packages = f"{wheel}[{accelerator('6')}]", requirement, "nvidia-cuda-nvrtc-cu12==12.6.85"
    uv("install", "6", "--target", site, *packages)

    def python(*arguments):
        libraries = f"LD_LIBRARY_PATH={interpreter / 'lib'}:{site / 'nvidia/cuda_nvrtc/lib'}"
        qemu = (
            "qemu-aarch64-static",
            "-cpu",
            "cortex-a76",
            "-L",
            "/usr/aarch64-linux-gnu",
            "-E",
            libraries,
        )
        environment = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path)}
        return output(
            *qemu, interpreter / "bin/python3.10", *arguments, env=environment, cwd=tmp_path
        )

    cv2.imwrite(str(tmp_path / "frame.png"), frames[1])
    python("-m", "orbitrt", "build", own_bundle)
    found = json.loads(python("-m", "orbitrt", "detect", own_bundle, "frame.png"))["detections"]
    expected = Detector(own_bundle)(frames[1])
    corners = np.sort([box["xyxy"] for box in found], axis=0)
    assert found and corners == pytest.approx(np.sort(expected.xyxy, axis=0), abs=4)
    assert b"aarch64" in (own_bundle / "engines/int8-96x96.onnxruntime").read_bytes()[:200]

    script = (
        "import sys, numpy, orbitrt.runtime.cuda.checks, orbitrt.hardware.selftest;"
        "import orbitrt.service.running, orbitrt.service.memory as m; m.Memory.scratch('a');"
        "from orbitrt.runtime.cuda.compiler import KERNELS, compile_kernels;"
        "print(sys.version[:4], numpy.__version__[0]);"
        "print(*(compile_kernels(f, 'sm_87')[1:4] for f in KERNELS))"
    )
    assert python("-c", script).split() == ["3.10", major, "b'ELF'", "b'ELF'"]
