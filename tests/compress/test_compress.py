import json
import math
import shutil
import subprocess
from pathlib import Path

import pytest

from orbitrt import Detector
from orbitrt.compress.course import Request
from orbitrt.compress.journal import Journal, Step
from orbitrt.compress.measuring import Bench, Figures
from orbitrt.compress.pipeline import candidates, open_search
from orbitrt.export import graphs
from orbitrt.export.master import load_master
from orbitrt.export.pipeline import ExportOptions
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.training.detector import Recipe, train
from orbitrt.training.loop import Trainer
from tests.support.commands import run
from tests.support.exports import Exported, save

WIDE = "--max-drop", 100, "--max-recall-drop", 100


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """In place of timing: the last graph takes as long as its products and its sigmoids say."""
    real, costs = graphs.derive, {}

    def cost(master):
        sizes = {"Conv": lambda n: n.inputs[1].values[0].size, "Sigmoid": lambda n: 40}
        nodes = [node for node in master.graph.nodes if node.op in sizes]
        return sum(sizes[node.op](node) * math.prod(node.outputs[0].shape) for node in nodes) / 1e7

    def derive(master, *rest):
        costs["last"] = cost(master)
        return real(master, *rest)

    monkeypatch.setattr(graphs, "derive", derive)
    monkeypatch.setattr(
        Bench, "race", lambda self, *_: (cost(self.original.master) / costs["last"], costs["last"])
    )


def steps_of(out):
    (path,) = out.parent.glob(f"{out.name}-steps/*/steps.json")
    return path.parent, json.loads(path.read_text())["steps"]


def accuracy_of(out):
    return json.loads((out / "manifest.json").read_text())["variants"][0]["accuracy"]


def test_it_reaches_a_speed_through_a_kill(model, data, frames, tmp_path, monkeypatch):
    out, real = tmp_path / "fast", Trainer.epoch
    command = "compress", model, "--data", data, "--out", out, "--speedup", 1.9, "--epochs", 20
    command += "--batch", 8, "--max-drop", 8, "--max-recall-drop", 8

    def dies(self, *arguments):
        if len(self.history) == 4:
            raise KeyboardInterrupt
        return real(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "epoch", dies)
        assert run(*command).status and not out.exists()
    finished = run(*command)
    assert finished.status == 0, finished.stderr
    assert "resuming" in finished.stderr and "step 1 of" not in finished.stderr

    folder, steps = steps_of(out)
    kinds = [step["name"].split()[0] for step in steps]
    assert kinds == ["original", "hardswish", "prune", "QAT"]
    assert steps[-1]["figures"]["speedup"] >= 1.9 and all(
        s["name"] in finished.stdout for s in steps
    )
    assert sum(step["epochs"] for step in steps) == pytest.approx(20, rel=0.1)
    assert (folder / "front.png").exists() and not [*folder.glob("*.state.*")]
    assert accuracy_of(out)["engine"]["map50"] > 80
    calibration = json.loads((out / "manifest.json").read_text())["variants"][0]["calibration"]
    assert calibration["method"] == "QAT" and not calibration["float_layers"]
    with Detector(out) as detector:
        assert len(detector(frames[0]))


def test_without_labels_sparse_weights_stay_so_through_qat_and_training(model, data, tmp_path):
    images = shutil.copytree(data.with_name("train") / "images", tmp_path / "images")
    request = Request(sparsity=0.4, qat=True, epochs=6, batch=8)
    with open_search(model, tmp_path / "out", ExportOptions(data=images), request) as search:
        search.take_steps()
    folder, (original, *_, last) = steps_of(tmp_path / "out")
    assert last["figures"]["graph_kb"] < 0.9 * original["figures"]["graph_kb"]
    assert search.journal.metric == "AP50" and last["figures"]["engine_map"] > 60

    recipe = Recipe(str(folder / last["checkpoint"]), (64, 64), epochs=1, agnostic=True)
    tuned = Checkpoint.load(train(recipe, data, tmp_path / "tuned"))
    assert (tuned.network.neck.up[1].leave.conv.weight == 0).float().mean() >= 0.4
    assert not tuned.ranges


def test_the_control_is_retrained_and_otherwise_the_same(model, data, tmp_path):
    options = "--control", "--epochs", 1, "--batch", 8, "--precision", "fp32", *WIDE
    assert run("compress", model, "--data", data, "--out", tmp_path / "out", *options).status == 0
    _, (_, step) = steps_of(tmp_path / "out")
    assert step["name"] == "retrain" and step["epochs"] == pytest.approx(1, abs=0.1)
    assert step["figures"]["speedup"] == pytest.approx(1)


def test_an_orins_predicted_speed_is_aimed_at_with_no_timing(model, data, tmp_path, monkeypatch):
    monkeypatch.delattr(Bench, "race")
    options = "--target", "orin-nano-7w", "--speedup", 1.01, "--epochs", 0.2, "--multiple", 4
    options += "--precision", "fp16", *WIDE
    finished = run("compress", model, "--data", data, "--out", tmp_path / "out", *options)
    assert "predicted for the engine on orin-nano-7w" in finished.stderr, finished.stderr
    assert "ms, predicted" in finished.stdout and "relu" not in finished.stdout


def test_another_family_is_distilled_and_gated_against_the_original(net, data, tmp_path):
    model = save(Exported(net, "end-to-end"), tmp_path / "m.onnx", names={0: "square", 1: "disc"})
    options = "--activation", "relu", "--epochs", 0.2, "--precision", "fp32"
    finished = run("compress", model, "--data", data, "--out", tmp_path / "out", *options)
    assert "distilled into yolov8n" in finished.stderr and "accuracy gate" in finished.error
    assert not (tmp_path / "out").exists()


def test_a_student_is_scored_through_its_own_head(net, model, data, tmp_path):
    without_nms = save(
        Exported(net, "end-to-end"),
        tmp_path / "m.onnx",
        names={0: "square", 1: "disc"},
        end2end=True,
    )
    options, scores = ExportOptions("fp32", data), []
    for original in (model, without_nms):
        with open_search(original, tmp_path / "out", options, Request(speedup=2)) as search:
            scores.append(search.subject.bench.figures(load_master(model)).float_map)
    assert scores[0] == scores[1] > 10


def test_a_target_out_of_reach_is_said_and_the_best_is_offered(model, data, tmp_path):
    options = "--latency-ms", 0.001, "--epochs", 1, "--multiple", 32, "--activation", "silu"
    out, options = tmp_path / "out", (*options, "--precision", "fp32", *WIDE)
    finished = run("compress", model, "--data", data, "--out", out, *options)
    best = steps_of(out)[0] / "best"
    assert "not met" in finished.error and str(best) in finished.error and not out.exists()
    assert accuracy_of(best)["engine"]["images"] == 64


def test_the_plan_is_printed_and_a_budget_too_short_is_refused(model, data, tmp_path):
    command = "compress", model, "--data", data, "--out", tmp_path / "out", "--precision", "fp32"
    command += "--prune", 0.3, "--multiple", 4, "--minutes", 0.001
    lines = run(*command, "--plan").stdout.splitlines()
    assert lines[0] == "1. prune 30%" and lines[-1] == "30% of the channels are removed"
    assert "raise --minutes" in run(*command).error and not (tmp_path / "out").exists()


def test_only_steps_that_kept_their_accuracy_are_offered():
    def step(name, speedup, score):
        return Step(name, name, 1, Figures(speedup, 1, score, score, 1))

    steps = [step("original", 1, 50), step("a", 1.5, 51), step("b", 2, 49.5), step("c", 2.5, 40)]
    for qat, first in ((47, "QAT"), (45, "d")):
        journal = Journal(steps=[*steps, step("d", 3, 47.5), step("QAT", 3, qat)])
        assert [s.name for s in candidates(journal, Request(speedup=3), 1)] == [first, "b", "a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "give --speedup"),
        (("--speedup", 2, "--prune", 0.3), "give one of"),
        (("--control", "--epochs", 1, "--prune", 0.3), "only retrains"),
        (("--prune", 30), "--prune is 30: give over 0 and under 1"),
        (("--speedup", "nan"), "--speedup is nan"),
        (("--qat", "--precision", "fp16"), "QAT prepares for INT8"),
    ],
)
def test_mistakes_are_named(model, data, options, message, tmp_path):
    assert message in run("compress", model, "--data", data, "--out", tmp_path, *options).error


def test_the_default_models_few_scenes_are_not_pruned_on(tmp_path):
    assert "orbitrt render" in run("compress", "--prune", 0.3, "--out", tmp_path).error


def test_make_engine_takes_the_single_steps():
    def recipe(*variables):
        command = "make", "--dry-run", "-C", Path(__file__).parents[2], "engine", *variables
        return subprocess.check_output(command, text=True)

    assert 'orbitrt compress --prune "$PRUNE" --qat' in recipe("PRUNE=0.3", "QAT=1")
    assert "orbitrt export" in recipe("PRUNE=0", "QAT=0")
