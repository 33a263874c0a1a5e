"""Fixtures import what they need themselves, so that tests/gpu runs on a bare GPU machine."""

import gc
import shutil
from pathlib import Path

import numpy as np
import pytest

from orbitrt.heap import collect_seldom  # also switches ONNX Runtime's telemetry off, in time
from tests.support import scenes

SHARED = Path(__file__).parents[2] / "shared"


def pytest_configure():
    collect_seldom()
    try:
        from hypothesis import settings
    except ModuleNotFoundError:
        return
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each test that looks for leaks would walk all of torch


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "peer").exists():
        pytest.skip("the peer's model and the SPARK images (../shared) are absent")
    return SHARED


@pytest.fixture(scope="session")
def net():
    from tests.support.networks import trained

    return trained()


@pytest.fixture(scope="session")
def model(net, tmp_path_factory):
    from tests.support.exports import Exported, save

    path = tmp_path_factory.mktemp("model") / "shapes.onnx"
    return save(Exported(net, "raw"), path, task="detect", names=dict(enumerate(scenes.NAMES)))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    scenes.write_yolo(folder / "train", 96, seed=1)
    scenes.write_yolo(folder / "valid", 64, seed=2)
    config = folder / "data.yaml"
    config.write_text("train: train/images\nval: valid/images\nnames: [square, disc]\n")
    return config


@pytest.fixture(scope="session")
def limits():
    """Wide, since a few seconds' training and 64 images make a noisy model and a noisy score."""
    from orbitrt.calibration.gate import Limits

    return Limits(max_drop=8, max_recall_drop=8)


@pytest.fixture(scope="session")
def bundle(model, data, limits, tmp_path_factory):
    """An INT8 bundle. Tests that write to one use `own_bundle`."""
    from orbitrt.export.pipeline import ExportOptions, export

    out = tmp_path_factory.mktemp("bundle") / "int8"
    return export(model, out, ExportOptions("int8", data, limits=limits)).folder


@pytest.fixture(scope="session")
def laddered(model, data, limits, tmp_path_factory):
    """With a faster variant, for the governor."""
    from orbitrt.export.pipeline import ExportOptions, export

    options = ExportOptions("int8", data, smaller=((64, 64),), limits=limits, calibration="max")
    return export(model, tmp_path_factory.mktemp("laddered") / "int8", options)


@pytest.fixture
def own_bundle(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "bundle")


@pytest.fixture(scope="session")
def deep_bundle(model, limits, tmp_path_factory):
    """For a 12-bit camera with a black level of 256 and a gamma of 2."""
    from orbitrt.export.pipeline import ExportOptions, export
    from orbitrt.runtime.camera import Camera

    folder = tmp_path_factory.mktemp("deep")
    scenes.write_yolo(folder / "data", 64, seed=3, convert=scenes.as_deep)
    options = ExportOptions("int8", folder / "data", camera=Camera(12, 256, 2.0), limits=limits)
    return export(model, folder / "int8", options).folder


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def frames(rng):
    sizes = [(96, 96), (200, 310), (97, 63), (480, 640), (150, 150), (333, 250)]
    return [scenes.scene(rng, *size)[0] for size in sizes]
