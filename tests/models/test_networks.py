import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from orbitrt import OrbitrtError
from orbitrt.calibration.placement import place
from orbitrt.export.master import load_master
from orbitrt.models.attention import RoutingAttention
from orbitrt.models.blocks import GSConv
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import Conv, RepConv, folded
from orbitrt.models.networks import ARCHITECTURES, Architecture, DetectionNetwork
from tests.support.networks import untrained

# Operators that onnx-tensorrt parses in TensorRT 10.3.
TENSORRT_OPERATORS = {
    *("Add", "Cast", "Concat", "Conv", "DepthToSpace", "Div", "Erf", "Gather", "Gemm", "MatMul"),
    *(
        "LayerNormalization",
        "MaxPool",
        "Mul",
        "Pad",
        "ReduceMax",
        "ReduceMean",
        "ReduceSum",
        "Relu",
    ),
    *("Reshape", "Resize", "Sigmoid", "Slice", "Softmax", "Split", "Sub", "TopK", "Transpose"),
    "Unsqueeze",
}


def cost(architecture, classes=1):
    """Millions of parameters, and GFLOPs at 640x640, once folded."""
    network = folded(DetectionNetwork(architecture, classes)).to("meta")
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 640, 640, device="meta"))
    return sum(p.numel() for p in network.parameters()) / 1e6, counter.get_total_flops() / 1e9


@pytest.mark.parametrize(
    ("name", "published", "within"),
    [
        ("yolov8n", (3.01, 8.2), 0.02),
        ("grbi", (2.90, 7.9), 0.05),
        ("cs-yolov5", (16.33, 27.4), 0.1),
    ],
)
def test_each_network_has_its_papers_size(name, published, within):
    assert cost(ARCHITECTURES[name]) == pytest.approx(published, rel=within)


@pytest.mark.parametrize("name", ["grbi", "cs-yolov5"])
def test_every_part_can_be_switched_and_any_multiple_of_32_goes_in(name):
    full, sizes = ARCHITECTURES[name], {}
    for count in range(len(full.parts) + 1):
        for parts in map(frozenset, itertools.combinations(full.parts, count)):
            if "awm" in parts and "ccfm" not in parts:
                continue
            with torch.device("meta"):
                network = DetectionNetwork(Architecture(full.family, parts), 3).eval()
                boxes, scores = network(torch.zeros(2, 3, 32, 224))
            assert (boxes.shape, scores.shape) == ((2, 147, 64), (2, 147, 3))
            sizes[parts] = sum(p.numel() for p in network.parameters())
    assert len(set(sizes.values())) == len(sizes) == (16 if name == "grbi" else 6)


def test_an_unknown_part_is_named():
    with pytest.raises(OrbitrtError, match="no part siem"):
        Architecture("yolov8n", frozenset({"siem"}))


@settings(max_examples=30)
@given(st.integers(0, 2**31), st.integers(1, 8), st.booleans())
def test_folding_holds_the_outputs_with_any_bn_statistics(seed, width, reb):
    torch.manual_seed(seed)
    block = RepConv(width) if reb else Conv(width, 2 * width, (1, 3), 2, groups=width)
    for norm in (module for module in block.modules() if isinstance(module, nn.BatchNorm2d)):
        for values in (norm.weight.data, norm.bias.data, norm.running_mean):
            values.normal_()
        norm.running_var.uniform_(0.05, 5)
    x, inference = torch.randn(2, width, 7, 5), folded(block)
    assert torch.allclose(inference(x), block.eval()(x), rtol=0, atol=1e-4)
    assert [type(m) for m in inference.modules() if list(m.parameters(False))] == [nn.Conv2d]
    assert torch.equal(folded(inference)(x), inference(x))


def test_folding_moves_every_shuffle_into_the_weights_and_leaves_the_original():
    torch.manual_seed(0)
    network, x = untrained(DetectionNetwork(ARCHITECTURES["grbi"], 2)), torch.rand(1, 3, 64, 96)
    expected, inference = network.eval()(x), folded(network)
    assert {m.shuffles for m in inference.modules() if isinstance(m, GSConv)} == {False}
    for module in (network, inference, folded(inference)):
        torch.testing.assert_close(module(x), expected, rtol=1e-4, atol=1e-4)


def test_routing_attends_to_exactly_the_best_regions():
    torch.manual_seed(0)
    attention, x = RoutingAttention(64, side=2, routes=3), torch.randn(2, 4, 6, 64)
    y, column = np.mgrid[:4, :6].reshape(2, -1)
    region = torch.from_numpy(y // 2 * 3 + column // 2)
    query, key, value = attention.qkv(x).flatten(1, 2).chunk(3, 2)
    means = nn.functional.one_hot(region).T / 4
    affinity = (means @ query) @ (means @ key).transpose(1, 2)
    routed = (affinity >= affinity.topk(3)[0][..., -1:])[:, region][:, :, region]
    heads = (each.unflatten(2, (2, 32)).transpose(1, 2) for each in (query, key, value))
    dense = nn.functional.scaled_dot_product_attention(*heads, routed[:, None], scale=64**-0.5)
    local = attention.local_context(value.transpose(1, 2).view(2, 64, 4, 6)).permute(0, 2, 3, 1)
    expected = attention.out(dense.transpose(1, 2).reshape(2, 4, 6, 64) + local)
    assert routed.float().mean() == 0.5 and torch.allclose(attention(x), expected, atol=1e-5)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_checkpoint_becomes_a_folded_static_graph_with_float_attention(name, tmp_path):
    torch.manual_seed(0)
    network = untrained(DetectionNetwork(ARCHITECTURES[name], 2))
    Checkpoint(network, ("a", "b"), (64, 64)).save(tmp_path / "m.safetensors")
    master = load_master(tmp_path / "m.safetensors", (96, 160))  # which checks the outputs
    operators = {node.op for node in master.graph.nodes}
    assert master.names == ("a", "b") and master.graph.outputs[1].shape == [1, 315, 2]
    assert operators <= TENSORRT_OPERATORS and ("TopK" in operators) == (name == "grbi")
    assert not master.selects_boxes
    in_int8 = {layer for group in place(master.graph) for layer in group.convolutions}
    in_float = [n.name for n in master.graph.nodes if n.op == "Conv" and n.name not in in_int8]
    assert sum("attention" in layer for layer in in_float) == (50 if name == "grbi" else 0)
    assert sum("attention" not in layer for layer in in_float) == 6


def test_export_checks_the_folding_again(tmp_path, monkeypatch):
    torch.manual_seed(0)
    network = untrained(DetectionNetwork(ARCHITECTURES["grbi"], 1))
    Checkpoint(network, ("a",), (64, 64)).save(tmp_path / "m.safetensors")
    monkeypatch.setattr(nn.init, "dirac_", nn.init.zeros_)
    with pytest.raises(OrbitrtError, match="folding changes its outputs"):
        load_master(tmp_path / "m.safetensors")


def test_fine_tuning_to_other_classes_keeps_all_but_the_last_class_layers():
    checkpoint = Checkpoint(
        untrained(DetectionNetwork(ARCHITECTURES["yolov8n"], 2)), ("a", "b"), (64, 64)
    )
    before, after = checkpoint.network.state_dict(), checkpoint.for_classes(("c", "d")).state_dict()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {f"scores.{level}.2.weight" for level in range(3)}


@pytest.mark.parametrize("content", [b"", b"\x08" + bytes(7) + b"{}      "])
def test_another_safetensors_file_is_named(content, tmp_path):
    (tmp_path / "x.safetensors").write_bytes(content)
    with pytest.raises(OrbitrtError, match=r"x\.safetensors: (damaged|not a model)"):
        load_master(tmp_path / "x.safetensors")


def test_a_checkpoint_of_format_1_opens(tmp_path):
    network, images = (
        untrained(DetectionNetwork(ARCHITECTURES["grbi"], 1)),
        torch.rand(1, 3, 64, 64),
    )
    about = (
        '{"format_version":1,"architecture":{"family":"yolov8n","parts":["biformer","iaff","reb",'
        '"slim_neck"]},"channels":3,"names":["a"],"size":[64,96],"camera":{"bit_depth":12,'
        '"black_level":0,"gamma":1.0,"pixel_format":"image"}}'
    )
    save_file(network.state_dict(), tmp_path / "old.safetensors", {"orbitrt": about})
    opened = Checkpoint.load(tmp_path / "old.safetensors")
    assert (opened.names, opened.size, opened.camera.bit_depth) == (("a",), (64, 96), 12)
    torch.testing.assert_close(opened.network(images), network(images))
