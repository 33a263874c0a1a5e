"""The placement rules, checked on the graphs that a bundle really holds."""

from contextlib import closing

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.calibration.placement import place
from orbitrt.calibration.qdq import METHODS
from orbitrt.calibration.statistics import observe, quantize_weights
from orbitrt.errors import EngineError
from orbitrt.export.master import load_master
from orbitrt.runtime import golden
from orbitrt.runtime.backends import load_backend
from orbitrt.runtime.backends.onnxruntime import OnnxRuntime
from orbitrt.runtime.bundle import Bundle
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.letterbox import Preprocessor
from orbitrt.runtime.pipeline import Settings


def load(bundle, role):
    return gs.import_onnx(onnx.load(bundle / f"int8-96x96/{role}.onnx"))


def scale_into(tensor):
    """The scale of a tensor that a Q/DQ pair has just rounded, or None."""
    is_rounded = tensor.inputs and tensor.inputs[0].op == "DequantizeLinear"
    return float(tensor.inputs[0].inputs[1].values) if is_rounded else None


@pytest.fixture(scope="module", params=["gpu", "gpu_half"])
def graph(request, bundle):
    assert not Bundle.open(bundle).variant().calibration["float_layers"]
    return load(bundle, request.param)


def of_type(graph, *ops):
    nodes = [node for node in graph.nodes if node.op in ops]
    assert nodes
    return nodes


def test_one_scale_across_every_concat_pool_and_resize(graph):
    moves = [
        n
        for n in of_type(graph, "Concat", "MaxPool", "Resize")
        if n.outputs[0] not in graph.outputs
    ]
    assert {node.op for node in moves} == {"Concat", "MaxPool", "Resize"}
    for node in moves:
        (quantize,) = node.outputs[0].outputs
        scales = {
            scale_into(tensor) for tensor in node.inputs[: None if node.op == "Concat" else 1]
        }
        assert quantize.op == "QuantizeLinear" and scales == {float(quantize.inputs[1].values)}


def test_only_the_skip_input_of_a_sum_is_quantized(graph):
    for node in of_type(graph, "Add"):
        assert sorted(tensor.inputs[0].op for tensor in node.inputs) == ["DequantizeLinear", "Mul"]


def test_nothing_comes_between_a_convolution_and_its_silu(graph):
    for sigmoid in of_type(graph, "Sigmoid"):
        assert sigmoid.i().op == "Conv" and sigmoid.o().op == "Mul"
        assert sorted(node.op for node in sigmoid.inputs[0].outputs) == ["Mul", "Sigmoid"]


def test_the_first_and_the_heads_last_convolutions_are_float_and_the_rest_int8(graph):
    for index, node in enumerate(of_type(graph, "Conv")):
        is_float = index == 0 or node.o().op == "Transpose"
        assert (scale_into(node.inputs[0]) is None) == is_float
        assert isinstance(node.inputs[1], gs.Constant) == is_float


def test_boxes_and_scores_are_separate_floats_and_no_decode_is_left(graph):
    assert [output.name for output in graph.outputs] == ["boxes", "scores"]
    assert all(np.dtype(output.dtype).kind == "f" for output in graph.outputs)
    assert not {"Softmax", "Split", "Slice"} & {node.op for node in graph.nodes}


def test_scales_are_symmetric_and_per_channel_for_weights_only(graph):
    for node in of_type(graph, "DequantizeLinear"):
        source, scale, zero = node.inputs
        assert zero.dtype == np.int8 and not zero.values.any() and (scale.values > 0).all()
        assert scale.values.shape == (source.values.shape[:1] if not source.inputs else ())


def test_the_master_has_fp32_scales_and_an_fp16_input_unless_the_camera_is_deep(
    bundle, deep_bundle
):
    master = load(bundle, "gpu")
    assert {node.inputs[1].values.dtype.name for node in of_type(master, "QuantizeLinear")} == {
        "float32"
    }
    assert master.inputs[0].dtype == np.float16
    for role in ("cpu_deep", "gpu", "gpu_half"):
        deep = load(deep_bundle, role)
        assert deep.inputs[0].dtype == deep.inputs[0].outputs[0].inputs[1].dtype == np.float32


def test_the_cpu_never_gets_signed_activations_which_openvino_can_miscompute(bundle):
    for role in ("cpu", "cpu_deep"):
        zeros = [node.inputs[2].values for node in of_type(load(bundle, role), "QuantizeLinear")]
        assert all(zero.dtype == np.uint8 and zero == 128 for zero in zeros)


def test_the_cpu_graph_computes_the_masters_numbers(deep_bundle, frames):
    bundle = Bundle.open(deep_bundle)
    variant, outputs = bundle.variant(), []
    for role in ("cpu_deep", "gpu"):
        graph = bundle.read(variant.graphs[role].file)
        with closing(
            OnnxRuntime(optimise=False).open(graph, Settings(variant.network))
        ) as pipeline:
            outputs.append(np.hstack(pipeline.raw_outputs(frames[0])))
    assert np.array_equal(*outputs)


def test_no_two_products_overflow_the_16_bits_of_a_cpu_without_vnni(bundle):
    constants = [node.inputs[0] for node in of_type(load(bundle, "cpu"), "DequantizeLinear")]
    weights = [each.values for each in constants if isinstance(each, gs.Constant)]
    assert 2 * 255 * max(int(abs(each).max()) for each in weights) in range(32000, 2**15)


def test_a_backend_that_miscomputes_int8_fails_the_golden_frames(bundle, monkeypatch):
    opened, backend = Bundle.open(bundle), load_backend("openvino")
    slot = EngineSlot(opened, opened.variant(), backend, Camera())
    assert slot.build().record.golden_error < 1

    broken = load(bundle, "cpu")
    quantize = of_type(broken, "QuantizeLinear")[1]
    quantize.inputs[2] = gs.Constant("saturates", np.array(0, np.uint8))
    real = backend.compile
    monkeypatch.setattr(
        backend, "compile", lambda _, *rest: real(gs.export_onnx(broken).SerializeToString(), *rest)
    )
    with pytest.raises(EngineError, match="misses the golden frames"):
        slot.build()


def test_golden_frames_reject_nan(bundle):
    opened = Bundle.open(bundle)
    variant = opened.variant()
    outputs = [(np.zeros((189, 64)), np.full((189, 2), np.nan))] * 4
    with pytest.raises(EngineError):
        golden.check(variant.network, opened.read(variant.graphs["cpu"].golden_outputs), outputs)


def test_each_method_gives_ranges_and_other_images_give_other_ones(model, data):
    master, images = load_master(model), sorted(data.parent.glob("train/images/*"))
    groups, preprocess = place(master.graph), Preprocessor(master.network, Camera())
    first, second = (
        observe(master.graph, groups, part, preprocess) for part in (images[:8], images[8:12])
    )
    tops = {method: np.array([*first.plan(method).ranges.values()][1:]) for method in METHODS}
    assert all((top > 0).all() and (top <= tops["max"] * 1.001).all() for top in tops.values())
    assert tops["percentile-99.99"].sum() < tops["max"].sum() > tops["entropy"].sum()
    assert first.plan("max").ranges != second.plan("max").ranges


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 2, 4]))
def test_rounded_weights_give_the_mean_input_its_exact_output(seed, groups):
    rng = np.random.default_rng(seed)
    weights = (rng.normal(size=(8, 4 // groups, 3, 3)) * rng.integers(0, 3, (8, 1, 1, 1))).astype(
        "f4"
    )
    bias, means = rng.normal(size=8).astype("f4"), rng.normal(size=4)
    inputs = [gs.Variable("x"), gs.Constant("w", weights), gs.Constant("b", bias)]
    rounded = quantize_weights(gs.Node("Conv", attrs={"group": groups}, inputs=inputs), means)

    def output(kernel, offset):
        seen = [means.reshape(groups, -1)[channel * groups // 8] for channel in range(8)]
        return (kernel.sum((2, 3)) * seen).sum(1) + offset

    assert (abs(rounded.dequantized() - weights).max((1, 2, 3)) <= rounded.scales * 0.501).all()
    assert output(rounded.dequantized(), rounded.bias) == pytest.approx(
        output(weights, bias), abs=1e-4
    )
