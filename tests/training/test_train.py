import json
import subprocess
import sys
from dataclasses import replace

import pytest

from orbitrt import OrbitrtError
from orbitrt.export.pipeline import ExportOptions, export
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.runtime.camera import Camera
from orbitrt.training.detector import Recipe, train
from orbitrt.training.loop import Trainer
from tests.support import scenes
from tests.support.commands import run

QUICK = Recipe("yolov8n", (96, 96), epochs=2, batch=4, grow_from=0.7)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    scenes.write_yolo(folder := tmp_path_factory.mktemp("few") / "data", 16, seed=4)
    return folder


def test_grbi_learns(data, tmp_path):
    options = "--imgsz", 64, "--epochs", 12, "--batch", 8, "--lr", 0.004, "--mosaic", "off"
    assert run("train", "--data", data, "--out", tmp_path, *options).status == 0
    assert json.loads((tmp_path / "history.json").read_text())[-1]["mAP50"] > 70
    assert (tmp_path / "curves.png").stat().st_size
    assert Checkpoint.load(tmp_path / "model.safetensors").names == scenes.NAMES


def test_a_killed_run_resumes_to_the_very_same_weights(few, tmp_path, monkeypatch):
    whole, real = train(QUICK, few, tmp_path / "whole").read_bytes(), Trainer.epoch
    for killed_after in (0, 1):

        def epoch(self, *arguments, limit=killed_after):
            if len(self.history) == limit:
                raise KeyboardInterrupt
            return real(self, *arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Trainer, "epoch", epoch)
            train(QUICK, few, tmp_path / "killed")
    assert train(QUICK, few, tmp_path / "killed").read_bytes() == whole
    assert train(QUICK, few, tmp_path / "paused", until=1).read_bytes() != whole
    assert train(QUICK, few, tmp_path / "paused").read_bytes() == whole
    with pytest.raises(OrbitrtError, match="other settings"):
        train(replace(QUICK, seed=1), few, tmp_path / "killed")
    (tmp_path / "whole/state.safetensors").unlink()
    with pytest.raises(OrbitrtError, match="would be overwritten"):
        train(QUICK, few, tmp_path / "whole")


def test_a_deep_mono_camera_carries_through_fine_tuning_to_the_bundle(tmp_path):
    scenes.write_yolo(
        tmp_path / "data", 8, seed=5, convert=lambda image: scenes.as_deep(image[..., 1])
    )
    recipe = replace(QUICK, epochs=1, mosaic="contrast", camera=Camera(12, 256, 2.0))
    first = train(replace(recipe, mono=True), tmp_path / "data", tmp_path / "first")
    second = train(
        replace(recipe, model=str(first), agnostic=True), tmp_path / "data", tmp_path / "second"
    )
    assert Checkpoint.load(first).names == ("class0", "class1")
    manifest = export(
        second, tmp_path / "bundle", ExportOptions("fp32", camera=Camera(12))
    ).manifest
    assert (manifest.names, manifest.camera) == (("object",), recipe.camera)
    assert manifest.variants[0].network.channels == 1


def test_two_processes_under_torchrun(few, tmp_path):
    launch = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    options = "--data", few, "--out", tmp_path, "--imgsz=64", "--epochs=2", "--batch=4"
    command = [sys.executable, "-m", *launch, "-m", "orbitrt", "train", *options]
    on_the_cpu = "env", "GLOO_SOCKET_IFNAME=lo", "CUDA_VISIBLE_DEVICES="
    result = subprocess.run([*on_the_cpu, *command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("epoch 2 of 2") == 1
    assert Checkpoint.load(tmp_path / "model.safetensors").network.architecture.parts


def test_more_processes_than_gpus(few, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(OrbitrtError, match="--nproc-per-node=1"):
        train(QUICK, few, tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "yolov99"}, "cs-yolov5, default, fast or a checkpoint"),
        ({"without": ("rebb",)}, "no part rebb"),
        ({"size": (100, 100)}, "multiples of its stride"),
        ({"rate": 1e30}, "lower --lr"),
    ],
)
def test_mistakes_are_named(few, tmp_path, changes, message):
    with pytest.raises(OrbitrtError, match=message):
        train(replace(QUICK, **changes), few, tmp_path)
