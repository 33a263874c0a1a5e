import json
import shutil

import pytest

from orbitrt import Detector
from orbitrt.errors import EngineError, OrbitrtError
from orbitrt.export import building
from orbitrt.hardware.timer import Timing
from orbitrt.runtime.backends import load_backend
from tests.cuda.conftest import TENSORRT_VERSIONS
from tests.support.commands import run

every_version = pytest.mark.parametrize("tensorrt", TENSORRT_VERSIONS, indirect=True)


@every_version
@pytest.mark.parametrize(
    ("precision", "weak_flags"), [("int8", {"FP16", "INT8"}), ("fp16", {"FP16"}), ("fp32", set())]
)
def test_each_precision_builds_and_runs(tensorrt, build, own_bundle, frames, precision, weak_flags):
    record = build(own_bundle, precision)
    is_11 = tensorrt.__version__.startswith("11")
    assert [(b["strong"], b["flags"]) for b in tensorrt.builds] == [
        (is_11, set() if is_11 else weak_flags)
    ]
    assert record.route.graph == ("gpu_half" if is_11 and precision == "int8" else "gpu")
    assert record.layers["reformat"] == 1 and ("int8" in record.layers) == (precision == "int8")
    with Detector(own_bundle, variant=precision) as detector:
        expected = Detector(own_bundle, variant="fp32", backend="onnxruntime")(frames[0])
        assert sorted(detector(frames[0]).classes) == sorted(expected.classes) != []


@pytest.mark.parametrize("fault", ["weak fails", "weak is wrong"])
def test_strong_typing_follows_a_weak_build_that_fails_or_is_wrong(
    tensorrt, build, own_bundle, fault
):
    tensorrt.faults.add(fault)
    assert build(own_bundle).route.name == "strongly typed, FP16 scales"
    assert [each["strong"] for each in tensorrt.builds] == [False, True]


def test_a_deep_cameras_first_layer_is_not_left_to_weak_typing(
    tensorrt, build, deep_bundle, tmp_path
):
    build(shutil.copytree(deep_bundle, tmp_path / "deep"))
    assert [each["strong"] for each in tensorrt.builds] == [True]


@every_version
@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"parse"}, "In node 0: UNSUPPORTED_NODE; In node 1"),
        ({"weak fails", "strong fails"}, "failed to build: Error Code 2: checkLinks::218"),
        ({"weak is wrong", "strong is wrong"}, "misses the golden frames"),
        ({"no int8"}, "none of the layers in INT8"),
    ],
)
def test_a_failed_build_gives_the_reason_and_stores_nothing(
    tensorrt, build, own_bundle, faults, message
):
    tensorrt.faults |= faults
    with pytest.raises(EngineError, match=message):
        build(own_bundle)
    assert not list(own_bundle.glob("engines/*.tensorrt"))


def test_the_timing_cache_carries_over(tensorrt, build, own_bundle):
    build(own_bundle)
    build(own_bundle, "fp16")
    assert [each["timings"] for each in tensorrt.builds] == [b"", b"timed"]


def test_a_missing_engine_is_an_error_and_not_a_quiet_cpu_run(tensorrt, own_bundle):
    with pytest.raises(EngineError, match=r"no tensorrt engine.*orbitrt build"):
        Detector(own_bundle)


def test_an_engine_from_another_version_names_both_and_build_replaces_it(
    tensorrt, build, own_bundle
):
    real, tensorrt.__version__ = tensorrt.__version__, "10.7.0"
    build(own_bundle)
    tensorrt.__version__ = real
    with pytest.raises(EngineError, match=r"built for TensorRT 10\.7\.0.*this is TensorRT 10\.3"):
        Detector(own_bundle)
    build(own_bundle)
    with Detector(own_bundle) as detector:
        assert detector.backend == "tensorrt"


def test_tensorrt_8_is_refused(tensorrt):
    tensorrt.__version__ = "8.5.2"
    with pytest.raises(OrbitrtError, match="too old"):
        load_backend("tensorrt")


@pytest.mark.parametrize(("int8_ms", "warns"), [(3.0, False), (5.0, True)])
def test_build_reports_layers_and_an_int8_that_is_no_faster(
    tensorrt, own_bundle, data, monkeypatch, int8_ms, warns
):
    def pretend(calls):
        assert all(len(call()) for call in calls.values())
        return {"int8": Timing((int8_ms,)), "fp16": Timing((4.0,))}

    monkeypatch.setattr(building, "time_interleaved", pretend)
    result = run("build", own_bundle, "--data", data)
    assert result.status == 0, result.stderr
    assert "int8, " in result.stderr and "1 reformat" in result.stderr
    assert "mAP50-95:" in result.stderr
    assert ("NO FASTER" in result.stderr) == warns


def test_selftest_passes_a_good_board(tensorrt, bundle, tmp_path):
    assert run("selftest", bundle, "--out", tmp_path / "result.json").status == 0
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["passed"] and "TensorRT 10.3" in result["machine"]["ready"]["tensorrt"]
    assert len(result["checks"]) == 2 + 3 * 2


def test_selftest_fails_a_board_that_cannot_capture(tensorrt, bundle, tmp_path, monkeypatch):
    from orbitrt.runtime.cuda import checks

    for name in ("check_preprocess", "check_postprocess"):
        monkeypatch.setattr(checks, name, lambda device: "covered by the test above")
    tensorrt.faults.add("capture records nothing")
    assert run("selftest", bundle, "--out", tmp_path / "result.json").status == 1
    outcomes = json.loads((tmp_path / "result.json").read_text())["checks"]
    assert [each["passed"] for each in outcomes[2:]] == [True, False] * 3


@pytest.mark.parametrize(
    ("layer", "kind"),
    [
        ({"Inputs": [{"Format/Datatype": "Row major Int8 format"}]}, "int8"),
        ({"Inputs": [{"Format/Datatype": "Row major linear FP16 format"}]}, "fp16"),
        ({"Inputs": [{"Name": "int8", "Format": "(kLINEAR)", "Datatype": "Float"}]}, "fp32"),
        ({"LayerType": "Constant", "Inputs": []}, "other"),
    ],
)
def test_layer_precisions_are_read_in_both_versions_wording(tensorrt, layer, kind):
    from orbitrt.runtime.backends.tensorrt import layer_kind

    assert layer_kind(layer) == kind
