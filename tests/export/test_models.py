"""Each layout that users bring, against the torch network that it was written from."""

from contextlib import closing

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
import torch

from orbitrt.calibration.surgery import to_model
from orbitrt.errors import OrbitrtError
from orbitrt.export.graphs import derive
from orbitrt.export.master import load_master
from orbitrt.runtime.backends.onnxruntime import OnnxRuntime, create_session
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.pipeline import Settings
from tests.support.exports import ClassicV5, Exported, save
from tests.support.networks import Net, as_input, folded, untrained

NAMES = {0: "square", 1: "débris d'étage"}


def random_net(**options):
    torch.manual_seed(0)
    return untrained(Net(**options))


def answer(master, frame, role="cpu", precision="fp32"):
    """Every cell's corners and scores, by the runtime's own preprocessing and decode."""
    graph, network = derive(master, role, precision, Camera()), master.network
    with closing(OnnxRuntime().open(graph, Settings(network))) as pipeline:
        boxes, scores = pipeline.raw_outputs(frame)
    return network.corners(boxes, np.arange(len(boxes))), network.probabilities(scores)


def assert_computes(master, net, rng, tolerance=1e-3, **graph):
    network = master.network
    frame = rng.integers(0, 256, (network.height, network.width, net.channels), np.uint8)
    with torch.no_grad():
        boxes, logits, anchors = net(as_input([frame]))
        corners, scores = answer(master, frame, **graph)
        assert corners == pytest.approx(
            net.corners(boxes, anchors)[0].T.numpy(), abs=100 * tolerance
        )
        assert scores == pytest.approx(logits.sigmoid()[0].T.numpy(), abs=tolerance)
    assert scores.std() > 10 * tolerance


@pytest.mark.parametrize(
    ("network", "layout", "file", "needs_nms"),
    [
        ({}, "raw", {"names": NAMES, "task": "detect"}, True),
        ({}, "raw", {"opset": 11}, True),
        ({"classes": 1}, "raw", {}, True),
        ({"classes": 64}, "raw", {}, True),
        ({"classes": 4, "bins": 1}, "raw", {}, True),
        ({"channels": 1}, "raw", {"shape": (1, 1, 64, 96)}, True),
        ({"p2": True}, "raw", {"stride": 32}, True),
        ({"attention": True}, "raw", {"shape": (2, 3, 96, 160)}, True),
        ({"attention": True}, "raw", {"dynamic": True, "imgsz": [64, 128]}, True),
        ({"bins": 1}, "end-to-end", {"end2end": True}, False),
        ({}, "end-to-end", {}, False),
        ({}, "nms", {"args": {"nms": True}}, True),
        ({}, "best-class", {}, True),
    ],
)
def test_the_head_is_found_and_cut(network, layout, file, needs_nms, rng, tmp_path):
    net = random_net(**network)
    master = load_master(save(Exported(net, layout), tmp_path / "m.onnx", **file))
    found = master.network
    assert (found.strides, found.classes, found.needs_nms) == (
        tuple(net.strides),
        net.classes,
        needs_nms,
    )
    assert master.names == (tuple(NAMES.values()) if "names" in file else None)
    assert not master.selects_boxes
    assert_computes(master, net, rng)


def test_a_half_file_with_its_nodes_out_of_order(rng, tmp_path):
    net = folded(random_net()).half().float()
    model = onnx.load(path := save(Exported(net, "raw"), tmp_path / "m.onnx", half=True))
    model.graph.node.reverse()
    onnx.save(model, path)
    master = load_master(path)
    assert master.network.strides
    assert_computes(master, net, rng)


def test_a_tensorrt_nms_plugin_is_cut_off(rng, tmp_path):
    net = random_net()
    graph = gs.import_onnx(onnx.load(save(Exported(net, "raw"), tmp_path / "m.onnx")))
    *sides, scores = graph.outputs[0].inputs[0].inputs
    boxes = graph.layer(op="Concat", inputs=sides, outputs=["centred"], attrs={"axis": 1})[0]
    outputs = [gs.Variable(name, np.float32) for name in ("num_dets", "bboxes", "scores", "labels")]
    graph.outputs = graph.layer(op="EfficientNMS_TRT", inputs=[boxes, scores], outputs=outputs)
    onnx.save(to_model(graph), tmp_path / "m.onnx")
    assert_computes(load_master(tmp_path / "m.onnx"), net, rng)


@pytest.mark.parametrize("role", ["cpu", "cpu_deep", "gpu"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 8e-3)])
def test_every_derived_graph_is_equivalent(net, model, role, precision, tolerance, rng):
    master = load_master(model)
    frame = rng.integers(0, 256, (96, 96, 3), np.uint8)
    frame[20:45, 30:50] = (90, 170, 230)
    with torch.no_grad():
        expected = net(as_input([frame]))[1].sigmoid()[0].T.numpy()
    assert answer(master, frame, role, precision)[1] == pytest.approx(expected, abs=tolerance)


def test_the_rewrites_leave_no_split_and_no_arithmetic_before_the_first_convolution(model):
    assert "Split" in {node.op_type for node in onnx.load(model).graph.node}
    graph = gs.import_onnx(
        onnx.load_from_string(derive(load_master(model), "cpu", "fp32", Camera()))
    )
    assert (graph.inputs[0].dtype, graph.inputs[0].shape) == (np.uint8, [1, 96, 96, 3])
    assert [node.op for node in graph.nodes[:3]] == ["Cast", "Transpose", "Conv"]
    assert "Split" not in {node.op for node in graph.nodes}


@pytest.mark.parametrize("file", [{}, {"dynamic": True}])
@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("size", [(64, 160), (32, 288)])
def test_the_input_takes_the_cameras_shape(size, attention, file, rng, tmp_path):
    net = random_net(attention=attention)
    master = load_master(save(Exported(net, "raw"), tmp_path / "m.onnx", **file), size)
    assert (master.network.height, master.network.width) == size
    assert_computes(master, net, rng)


def test_a_graph_that_cannot_be_resized_gives_the_reason(tmp_path):
    class Positioned(torch.nn.Module):
        def forward(self, x):
            return x + torch.linspace(0, 1, 9).view(3, 3)

    net = random_net()
    net.top.append(Positioned())
    with pytest.raises(OrbitrtError, match=r"its Add .* is fixed to 96x96: .* dynamic"):
        load_master(save(Exported(net, "raw"), tmp_path / "m.onnx"), (64, 64))


@pytest.mark.parametrize("classes", [1, 2])
def test_classic_v5_multiplies_objectness(classes, rng, tmp_path):
    module = ClassicV5(random_net(classes=classes))
    master = load_master(save(module, tmp_path / "m.onnx", stride=32))
    frame = rng.integers(0, 256, (96, 96, 3), np.uint8)
    corners, scores = answer(master, frame)
    rows = module(as_input([frame]))[0].detach().numpy()
    assert master.network.classes == classes and master.network.needs_nms
    assert scores == pytest.approx(rows[:, 4:5] * rows[:, 5:], abs=1e-4)
    assert corners[:, 2:] == pytest.approx(rows[:, :2] + rows[:, 2:4] / 2, abs=1e-2)


def test_an_unknown_head_keeps_its_own_decode(net, frames, tmp_path):
    path = save(Exported(net, "raw", reweigh=0.5), tmp_path / "m.onnx", names=NAMES)
    master = load_master(path)
    assert master.network.decodes_itself and 0.4 < answer(master, frames[0])[1].max() <= 0.5


class Table(torch.nn.Module):
    def __init__(self, values):
        super().__init__()
        self.values, self.layer = (
            torch.as_tensor(values, dtype=torch.float32),
            torch.nn.Conv2d(3, 2, 1),
        )

    def forward(self, x):
        return self.values + 1e-30 * self.layer(x).sum().abs()


def test_final_rows_are_corners_and_zero_rows_are_nothing(tmp_path):
    rows = np.zeros((1, 300, 6))
    rows[0, 0] = [10, 20, 40, 60, 0.9, 1]
    master = load_master(save(Table(rows), tmp_path / "m.onnx", names=NAMES, end2end=True))
    session = create_session(derive(master, "gpu", "fp32", Camera()))
    boxes, scores = session.run(None, {"images": np.zeros((1, 3, 96, 96), np.float32)})
    found = master.network.decode(boxes[0], scores[0], Thresholds())
    assert found.xyxy.tolist() == [[10, 20, 40, 60]] and found.classes.tolist() == [1]


def table(shape, rows_of_boxes):
    values = np.full(shape, 0.5)
    values[rows_of_boxes] = 50
    return Table(values)


@pytest.mark.parametrize(("shape", "classes"), [((1, 5, 189), 1), ((1, 6, 189), 2)])
def test_the_class_count_comes_from_the_model(shape, classes, tmp_path):
    names = dict(enumerate("ab"[:classes]))
    path = save(table(shape, np.s_[:, :4]), tmp_path / "m.onnx", names=names)
    assert load_master(path).network.classes == classes


def test_an_ambiguous_table_is_not_guessed_but_can_be_named(tmp_path):
    path = save(table((1, 84, 6), np.s_[..., :4]), tmp_path / "m.onnx", names={0: "a"})
    with pytest.raises(OrbitrtError, match=r"\[1, 84, 6\] is ambiguous: give --layout"):
        load_master(path)
    assert load_master(path, layout="best-class").network.needs_nms
    assert not load_master(path, layout="final").network.needs_nms


@pytest.mark.parametrize(
    ("module", "file", "size", "message"),
    [
        (table((1, 6, 189), np.s_[:]), {"names": NAMES}, None, "scores run from 50"),
        (table((1, 6, 189), np.s_[:0]), {"names": NAMES}, None, "fractions of the input"),
        (table((1, 56, 189), np.s_[:, :4]), {}, None, "ambiguous"),
        (table((1, 56, 189), np.s_[:, :4]), {"task": "pose"}, None, "task is pose"),
        (table((1, 1000), np.s_[:0]), {}, None, "not those of a detector"),
        (table((1, 6, 189), np.s_[:, :4]), {"names": NAMES}, (64, 64), "decode is fixed to 96x96"),
        (table((1, 6, 189), np.s_[:, :4]), {"dynamic": True}, None, "give --imgsz"),
        (Exported(Net(), "raw"), {"names": {0: "one"}}, None, "2 classes but 1 names"),
        (Exported(Net(), "raw"), {}, (100, 100), "multiples of its stride, 32"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_reason(module, file, size, message, tmp_path):
    with pytest.raises(OrbitrtError, match=f"m.onnx: .*{message}"):
        load_master(save(module, tmp_path / "m.onnx", **file), size)


@pytest.mark.parametrize("kept", [0, 2, 100, 50_000, -3])
def test_a_truncated_file_is_named(model, kept, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(model.read_bytes()[:kept])
    with pytest.raises(OrbitrtError, match=r"cut\.onnx: cut short"):
        load_master(tmp_path / "cut.onnx")


@pytest.mark.parametrize(("name", "message"), [("a.engine", "JSON header"), ("a.PT", "pickle")])
def test_engines_and_checkpoints_are_told_apart_from_onnx(name, message, tmp_path):
    with pytest.raises(OrbitrtError, match=message):
        load_master(tmp_path / name)


def with_qdq(model, zero, path):
    """Quantize the second convolution as a training framework would."""
    graph = gs.import_onnx(onnx.load(model))
    convolution = [node for node in graph.nodes if node.op == "Conv"][1]
    for position, top in enumerate((6.35, abs(convolution.inputs[1].values).max())):
        pair = [np.array(top / 127, np.float32), np.array(zero)]
        for op in ("QuantizeLinear", "DequantizeLinear"):
            inputs = [convolution.inputs[position], *pair]
            convolution.inputs[position] = graph.layer(op=op, inputs=inputs, outputs=[op])[0]
    onnx.save(to_model(graph), path)
    return path


def test_symmetric_qdq_gives_its_ranges_and_other_kinds_are_refused(model, tmp_path):
    master = load_master(with_qdq(model, np.int8(0), tmp_path / "qat.onnx"))
    ((tensor, top),) = master.given_ranges.items()
    assert tensor in master.graph.tensors() and top == pytest.approx(6.35)
    assert not any("uantize" in node.op for node in master.graph.nodes)
    with pytest.raises(OrbitrtError, match="already quantized"):
        load_master(with_qdq(model, np.uint8(3), tmp_path / "affine.onnx"))
