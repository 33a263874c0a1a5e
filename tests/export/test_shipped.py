import json
import re

import cv2
import pytest

from orbitrt.export import shipped
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.networks import ARCHITECTURES
from orbitrt.shipped import FOLDER, MODELS, SCENES
from tests.support.commands import run


def test_what_ships_is_small_and_is_the_whole_of_grbi():
    checkpoint = Checkpoint.load(MODELS["default"])
    assert checkpoint.network.architecture == ARCHITECTURES["grbi"]
    assert checkpoint.names == ("spacecraft", "debris")
    assert MODELS["default"].stat().st_size < 8e6 and SCENES.stat().st_size < 5e6


def test_int8_needs_no_model_or_data_passes_the_gate_and_scores_what_the_card_says(tmp_path):
    # With this much room the search takes its first plan, which saves minutes.
    room = "--calibration", "percentile-99.999", "--max-drop", 2, "--max-recall-drop", 4
    finished = run("export", "--out", tmp_path, *room)
    assert finished.status == 0 and re.search(r"(spacecraft|debris) 0\.\d\d at", finished.stderr)
    assert cv2.imread(str(tmp_path / "sample.jpg")).shape == (320, 320, 3)
    variant, *_ = json.loads((tmp_path / "manifest.json").read_text())["variants"]
    assert variant["precision"] == "int8" and variant["calibration"]["int8_layers"] > 60
    card = (FOLDER / "MODEL_CARD.md").read_text()
    stated = re.search(r"FP32 scores ([\d.]+) mAP50-95", card)[1]
    assert variant["accuracy"]["fp32"]["map50_95"] == pytest.approx(float(stated), abs=0.2)


def test_packing_what_ships_changes_nothing(tmp_path, monkeypatch):
    originals = dict(MODELS)
    with shipped.unpacked_scenes() as folder:
        monkeypatch.setattr(shipped, "SCENES", tmp_path / "scenes")
        shipped.pack_scenes(folder)
    assert shipped.SCENES.stat().st_size == pytest.approx(SCENES.stat().st_size, rel=0.01)
    for name, model in originals.items():
        monkeypatch.setitem(MODELS, name, tmp_path / name)
        shipped.pack_model(name, model)
        assert MODELS[name].read_bytes() == model.read_bytes()


def test_the_fast_model_is_the_default_one_with_under_half_the_weights():
    full, fast = (Checkpoint.load(MODELS[name]) for name in ("default", "fast"))
    counts = [sum(each.numel() for each in model.network.parameters()) for model in (full, fast)]
    assert (fast.names, fast.size) == (full.names, full.size) and counts[1] < counts[0] / 2
