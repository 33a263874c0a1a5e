import json
import shutil
import signal
import subprocess
import sys

import cv2
import pytest

from tests.support.commands import run

COMMAND = [sys.executable, "-m", "orbitrt"]


@pytest.fixture
def folder(frames, tmp_path):
    for name, frame in zip(["a.png", "b 'é'.JPG", "more/a.png"], frames, strict=False):
        (path := tmp_path / "frames" / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), frame)
    return tmp_path / "frames"


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "orbitrt", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "detect" in result.stdout and not loaded & {"numpy", "cv2", "torch", "rich"}


def test_detect_prints_a_json_line_for_each_frame_and_draws_them(bundle, folder):
    for _ in range(2):  # the second run must not take the drawings for frames
        result = run("detect", bundle, folder, "--draw", folder)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.status == 0 and "OpenVINO" in result.stderr
    assert [list(line) for line in lines] == [["source", "frame", "detections"]] * 3
    assert lines[1]["source"] == str(folder / "b 'é'.JPG") and lines[1]["frame"] == 0
    assert list(lines[0]["detections"][0]) == ["xyxy", "score", "class", "name"]
    assert len(list(folder.glob("*.boxes.jpg"))) == 3


def test_one_bad_image_does_not_end_a_run_but_sets_the_status(bundle, folder, frames):
    (folder / "aa.jpg").write_text("not a picture")
    cv2.imwrite(str(folder / "ab.png"), frames[0].astype("uint16"))
    result = run("detect", bundle, folder, folder / "gone.mp4")
    errors = [line for line in result.stderr.splitlines() if line.startswith("error")]
    assert result.status == 1 and len(result.stdout.splitlines()) == 3
    assert "aa.jpg: not a readable image" in errors[0]
    assert "ab.png: a 16-bit frame is ambiguous" in errors[1]
    assert "gone.mp4: No such file" in errors[2]


def test_overflow_is_reported(bundle, folder):
    result = run("detect", bundle, folder / "a.png", "--conf", 0, "--max-detections", 2)
    assert json.loads(result.stdout)["overflow"] and "too many boxes" in result.stderr


def test_a_full_standard_output_is_one_line(bundle, folder):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = subprocess.run(
            [*COMMAND, "detect", bundle, folder], stdout=full, stderr=-1, text=True
        )
    assert result.returncode == 1
    assert result.stderr.splitlines()[1:] == ["error: standard output: No space left on device"]


def test_ctrl_c_is_one_line(model, data, tmp_path):
    command = [*COMMAND, "export", model, "--data", data, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("calibrating" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        rest = process.stderr.read().splitlines()
    assert process.returncode == 130 and rest[-1].startswith("error: interrupted")
    assert "Traceback" not in "".join(rest) and not list(tmp_path.iterdir())


def test_eval_gives_the_gates_figures_and_three_pictures(bundle, data, tmp_path):
    result = run("eval", bundle, "--data", data, "--json", tmp_path / "e.json", "--plots", tmp_path)
    figures = json.loads((tmp_path / "e.json").read_text())
    recorded = json.loads((bundle / "manifest.json").read_text())["variants"][0]["accuracy"][
        "engine"
    ]
    assert recorded.items() <= figures.items() and f"{figures['map50']:.0f}" in result.stdout
    assert len(list(tmp_path.glob("*.png"))) == 3


def test_eval_without_labels_says_what_it_scores_against(own_bundle, data, tmp_path):
    images = shutil.copytree(data.parent / "valid/images", tmp_path / "sky")
    assert "own boxes" in run("eval", own_bundle, "--data", images, "--plots", tmp_path).stdout


def test_other_classes_need_agnostic(bundle, data, tmp_path):
    config = tmp_path / "other.yaml"
    config.write_text(f"val: {data.parent}/valid/images\nnames: [cat, dog]")
    assert "--agnostic" in run("eval", bundle, "--data", config).error
    assert run("eval", bundle, "--data", config, "--agnostic", "--plots", tmp_path).status == 0


def test_build_replaces_a_damaged_engine(own_bundle, folder):
    (own_bundle / "engines/int8-96x96.openvino").write_bytes(b"rot")
    assert "orbitrt build" in run("detect", own_bundle, folder).error
    assert run("build", own_bundle).status == run("detect", own_bundle, folder).status == 0


def test_build_with_data_stores_only_an_engine_that_passes(own_bundle, data, monkeypatch):
    engine = own_bundle / "engines/int8-96x96.onnxruntime"
    command = "build", own_bundle, "--backend", "onnxruntime", "--data", data
    with monkeypatch.context() as patch:
        patch.setattr("orbitrt.calibration.gate.Check.used", 2)
        assert "refused by the accuracy gate" in run(*command).error and not engine.exists()
    assert run(*command).status == 0 and b'"measured_on":"ONNX Runtime' in engine.read_bytes()


def test_export_takes_names_and_a_size(model, tmp_path, folder):
    options = "--precision", "FP32", "--imgsz", "64x128", "--names", "débris, <b>"
    assert run("export", model, *options, "--out", tmp_path / "out").status == 0
    assert "<b>" in run("detect", tmp_path / "out", folder).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["export", "gone.onnx"], "gone.onnx: No such file"),
        (["export", "gone.onnx", "--imgsz", "big"], "HEIGHTxWIDTH"),
        (["detect", "nowhere", "a.png"], "not a bundle"),
        (["detect", "{bundle}", "a.png", "--conf", "25"], "from 0 to 1"),
        (["detect", "{bundle}", "a.png", "--backend", "tpu"], "unknown backend"),
        (["detect", "{bundle}", "a.png", "--variant", "int4"], "it has int8-96x96"),
        (["eval", "{bundle}", "--data", "gone.yaml"], "no such dataset"),
        (["selftest", "{bundle}"], "tensorrt"),
    ],
)
def test_a_mistake_is_one_line(bundle, arguments, message):
    assert message in run(*(word.format(bundle=bundle) for word in arguments)).error


@pytest.mark.parametrize(("absent", "precision"), [("onnx", "fp32"), ("modelopt", "fp16")])
def test_a_missing_extra_is_named(model, absent, precision, tmp_path):
    script = f"import sys; sys.modules[{absent!r}] = None; from orbitrt.cli import main; main()"
    command = [sys.executable, "-c", script, "export", model, "--precision", precision]
    result = subprocess.run(command, cwd=tmp_path, stderr=-1, text=True)
    assert result.returncode == 1 and "pip install '.[export]'" in result.stderr


def test_doctor_and_a_cpu_selftest(bundle, tmp_path):
    assert "ONNX Runtime" in run("doctor").stdout
    assert (
        run("selftest", bundle, "--backend", "openvino", "--out", tmp_path / "r.json").status == 0
    )
    assert len(json.loads((tmp_path / "r.json").read_text())["checks"]) == 6


def test_build_scores_a_smaller_variant_without_refusing_it(laddered, data, tmp_path, monkeypatch):
    copy = shutil.copytree(laddered.folder, tmp_path / "bundle")
    monkeypatch.setattr("orbitrt.calibration.gate.Check.used", 2)
    finished = run("build", copy, "--variant", "int8-64x64", "--data", data)
    assert finished.status == 0 and "not gated" in finished.stderr
