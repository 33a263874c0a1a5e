import gc
import importlib.machinery
import sys

import pytest

from tests.standins import trt
from tests.standins.driver import Gpu, build_kernels

TENSORRT_VERSIONS = ("10.3", "10.16", "11.5")


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    return build_kernels(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def gpu(kernels, request):
    """An integrated GPU, unless the test asks for "discrete". It must end with nothing leaked."""
    with pytest.MonkeyPatch.context() as patch:
        integrated = getattr(request, "param", "integrated") == "integrated"
        yield (gpu := Gpu(kernels, integrated=integrated).install(patch))
        gc.collect()
        assert not gpu.leaks()
        assert not gpu.contexts


@pytest.fixture(scope="session")
def tensorrt_apis(tmp_path_factory):
    if not trt.BINDINGS.exists():
        pytest.skip("the TensorRT bindings are not installed: run `make test`")
    return {v: trt.describe_bindings(v, tmp_path_factory.mktemp("trt")) for v in TENSORRT_VERSIONS}


@pytest.fixture
def tensorrt(gpu, tensorrt_apis, request, monkeypatch, tmp_path):
    """TensorRT 10.3, unless the test asks for another version."""
    module = trt.make_module(tensorrt_apis[getattr(request, "param", "10.3")], gpu)
    module.__spec__ = importlib.machinery.ModuleSpec("tensorrt", None)
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    sys.modules.pop("orbitrt.runtime.backends.tensorrt", None)
    yield module
    sys.modules.pop("orbitrt.runtime.backends.tensorrt", None)


@pytest.fixture
def build(tensorrt):
    """Builds and stores a bundle's TensorRT engine, and returns its record."""
    from orbitrt.runtime.backends import load_backend
    from orbitrt.runtime.bundle import Bundle
    from orbitrt.runtime.engines import EngineSlot

    def build(folder, variant=None):
        bundle = Bundle.open(folder)
        backend = load_backend("tensorrt")
        slot = EngineSlot(bundle, bundle.variant(variant), backend, bundle.manifest.camera)
        slot.store(engine := slot.build())
        return engine.record

    return build
