import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.benchmarks.orin import fitting, own
from orbitrt.benchmarks.orin.published import published_points, resized
from orbitrt.benchmarks.orin.sketches import SKETCHES
from orbitrt.benchmarks.review.report import Report, Table
from orbitrt.export.layers import count_layers, layers_of_variant
from orbitrt.hardware.orin import MOVE, TARGETS, Fit, predict, products
from orbitrt.runtime.bundle import Bundle
from tests.support.commands import run

POINTS, FIT = published_points(), Fit.load()


@pytest.mark.parametrize(
    ("name", "side", "millions", "gflops"),
    [
        ("yolox-nano", 416, 0.91, 1.08),
        ("yolox-tiny", 416, 5.06, 6.45),
        ("yolox-s", 640, 9.0, 26.8),
        ("yolox-m", 640, 25.3, 73.8),
        ("yolox-l", 640, 54.2, 155.6),
        ("yolov7-tiny", 640, 6.2, 13.8),
        ("yolov7", 640, 36.9, 104.7),
        ("resnet18", 224, 11.7, 3.63),
    ],
)
def test_sketches_have_their_published_size(name, side, millions, gflops):
    layers = resized(count_layers(SKETCHES[name]()), side)
    weights = layers["inputs"] * layers["outputs"] * layers["window"]
    assert weights.sum() / 1e6 == pytest.approx(millions, rel=0.02)
    assert 2 * products(layers).sum() / 1e9 == pytest.approx(gflops, rel=0.04)


def test_quantizing_and_activations_add_no_layers(bundle, net):
    opened = Bundle.open(bundle)
    int8, fp16, fp32 = (layers_of_variant(opened, each) for each in opened.manifest.variants)
    assert sorted(int8.tolist()) == sorted(fp16.tolist()) == sorted(fp32.tolist())
    weights = sum(each.numel() for each in net.parameters() if each.ndim == 4)
    assert (fp32["inputs"] * fp32["outputs"] * fp32["window"]).sum() == weights
    assert (fp32["kind"] == MOVE).sum() < 15


def test_the_fit_that_ships_is_what_the_published_points_give():
    refitted = fitting.fit(POINTS, FIT.errors)
    constants = [msgspec.structs.astuple(each.constants) for each in (refitted, FIT)]
    assert len(POINTS) == 185 and constants[0] == pytest.approx(constants[1], rel=0.05)
    assert {p.family for p in POINTS} == {
        "resnet18",
        "yolo11",
        "yolov10",
        "yolov7",
        "yolov8",
        "yolov9",
        "yolox",
    }


@given(st.sampled_from(range(len(POINTS))), st.floats(0.1, 0.99))
def test_a_slower_clock_or_a_wider_type_is_never_faster(number, share):
    layers, full = POINTS[number].layers, TARGETS["orin-nano-15w"]
    usual = predict(layers, "fp16", full, FIT)
    for slower in (full.at(full.gpu_mhz * share), full.at(None, full.memory_mhz * share)):
        assert usual.ms <= predict(layers, "fp16", slower, FIT).ms <= usual.ms / share + 0.01
    assert usual.low_ms < usual.ms < min(usual.high_ms, predict(layers, "fp32", full, FIT).ms)


@pytest.mark.parametrize(
    ("precision", "target", "verdict"),
    [
        ("fp16", TARGETS["orin-nano-15w"], "pass"),
        ("int8", TARGETS["orin-nano-15w"], "likely"),
        ("fp16", TARGETS["orin-nano-7w"], "likely"),
        ("fp16", TARGETS["orin-nano-4gb-maxn"], "likely"),
        ("fp16", TARGETS["orin-nano-15w"].at(200), "likely"),
    ],
)
def test_an_extrapolation_never_passes(precision, target, verdict):
    prediction = predict(POINTS[0].layers, precision, target, FIT)
    assert prediction.verdict(1000) == verdict and prediction.verdict(prediction.ms) == "uncertain"


def test_a_users_own_board_moves_the_fit_and_covers_their_graph(bundle, model, tmp_path):
    opened, before = Bundle.open(bundle), run("predict", bundle).stdout
    assert "extrapolated to a Q/DQ graph" in before and run("predict", model).stdout == before
    usual = predict(own.layers_of(bundle, None), "int8", TARGETS["orin-nano-15w"], FIT).ms
    row = {
        "variant": "int8",
        "p50_ms": 1.25 * usual,
        "board_gpu_mhz": 612,
        "board_memory_mhz": None,
    }
    tables = [Table("back to back", "", "", [], [row])]
    report = Report(1, "latency", "", opened.id, "orin-nano-15w", 33, [], tables, {})
    (tmp_path / "report.json").write_bytes(msgspec.json.encode(report))
    command = "fit-orin", tmp_path, "--out", tmp_path / "fit.json"
    assert "--bundle" in run(*command).error and run(*command, "--bundle", bundle).status == 0
    after = run("predict", bundle, "--fit", tmp_path / "fit.json").stdout
    assert "extrapolated" not in after and float(after.split()[0]) > 1.1 * usual
