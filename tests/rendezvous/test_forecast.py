import json

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

from orbitrt.errors import OrbitrtError
from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.forecasting import forecasts, load_forecaster
from orbitrt.rendezvous.learning import Score, planned_paths
from orbitrt.rendezvous.transformers import cubic_splines
from tests.support.commands import run


@pytest.fixture(scope="module")
def paths():
    return planned_paths(Arm.load(), 20, seed=99)


def test_the_kan_layers_basis_is_scipys():
    places, knots = np.linspace(-6, 6, 97), np.arange(-5.5, 6)
    splines = (BSpline.basis_element(knots[n : n + 5], False)(places) for n in range(8))
    expected = np.nan_to_num(np.column_stack([*splines]))
    assert cubic_splines(torch.tensor(places)).numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "power"), [("constant-velocity", 1), ("constant-acceleration", 2)]
)
def test_each_baseline_is_exact_for_its_motion(name, power):
    path = (np.arange(70)[:, None] / 50) ** power * [1, -2, 0.5]
    assert forecasts(load_forecaster(name), path[:60])[-1] == pytest.approx(path[60:], abs=1e-5)


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_the_shipped_network_beats_the_baselines_without_seeing_ahead(paths, backend):
    network, arm = load_forecaster(backend=backend), Arm.load()
    score, steady = (
        Score.of(f, arm, paths) for f in (network, load_forecaster("constant-velocity"))
    )
    assert score.r2 > 0.99 and score.rmse < min(0.06, steady.rmse / 2)
    early = forecasts(network, paths[0, :15])
    assert early == pytest.approx(forecasts(network, paths[0, :40])[:15], abs=1e-4)


def test_training_writes_both_networks_and_their_scores(tmp_path):
    finished = run("train-forecast", "--out", tmp_path, "--paths", 40, "--epochs", 25)
    scores = json.loads((tmp_path / "scores.json").read_text())["test"]
    assert finished.status == 0 and len(scores) == 4
    for name in ("transformer", "transformer-kan"):
        assert scores[name]["rmse"] < scores["constant-velocity"]["rmse"]


def test_another_graph_is_refused(model):
    with pytest.raises(OrbitrtError, match="train-forecast"):
        load_forecaster(model)
