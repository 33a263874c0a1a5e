from functools import partial

import numpy as np
import pytest
import torch

from orbitrt.calibration import qdq
from orbitrt.calibration.qat import Simulation
from orbitrt.calibration.surgery import session_exposing
from orbitrt.compress.pruning import Pruner
from orbitrt.data.dataset import load_dataset
from orbitrt.export.checking import Scorer
from orbitrt.export.master import from_checkpoint, load_master
from orbitrt.export.quantizing import Trials
from orbitrt.models.networks import ARCHITECTURES
from orbitrt.runtime.backends import load_backend
from orbitrt.runtime.camera import Camera


def calibrated(master, samples, method):
    trials = Trials(master, Scorer(master.network, Camera(), None), load_backend("onnxruntime"))
    return trials.calibrate(samples, [method])[0]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_training_rounds_exactly_where_and_as_the_exported_graph_does(name, plain, data, tmp_path):
    pruner, samples = Pruner(start := plain(ARCHITECTURES[name])), load_dataset(data).train
    start = pruner.keeping(pruner.widths.clip(max=16)).apply(start)
    master, images = from_checkpoint(start), torch.rand(2, 3, 96, 96)
    plan = calibrated(master, samples[:2], "percentile-99.99")
    simulation = Simulation(start, master.graph, plan)

    sum(output.square().mean() for output in simulation(images)).backward()
    for parameter in simulation.parameters():
        parameter.data -= 0.001 * parameter.grad.sign()
    simulation.result(start, images).save(tmp_path / "m.safetensors")

    master = load_master(tmp_path / "m.safetensors")
    exported, graph = calibrated(master, samples[2:3], "max"), master.graph.copy()
    assert (
        exported.method == "QAT" and [*exported.ranges.values()][1:] == [*plan.ranges.values()][1:]
    )
    qdq.insert(graph, exported, for_cpu=True)
    pairs = [n.outputs[0].outputs[0] for n in graph.nodes if n.op == "QuantizeLinear"]
    names = [pair.outputs[0].name for pair in pairs]
    *rounded, boxes, scores = session_exposing(graph, names, optimise=False).run(
        [*names, "boxes", "scores"], {"images": images[:1].numpy()}
    )

    def compare(expected, step, _, __, output):
        levels = np.abs(output.numpy() - expected) / step
        assert levels.max() < 1.01 and (levels > 0.5).mean() < 0.01
        return torch.from_numpy(expected)  # or one value that rounds the other way would spread

    for quantizer, pair, expected in zip(simulation.quantizers, pairs, rounded, strict=True):
        quantizer.register_forward_hook(partial(compare, expected, pair.inputs[1].values))
    with torch.no_grad():
        for ours, theirs in zip(simulation(images[:1]), (boxes, scores), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-4)
