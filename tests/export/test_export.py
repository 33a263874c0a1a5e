import errno
import json
import os
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from orbitrt import Detector, OrbitrtError
from orbitrt.calibration.gate import Limits
from orbitrt.data import scoring
from orbitrt.data.samples import Labels, Sample
from orbitrt.errors import GateError
from orbitrt.export import pipeline, quantizing
from orbitrt.export.checking import Scorer
from orbitrt.export.master import load_master
from orbitrt.export.pipeline import ExportOptions, export
from orbitrt.export.rehearsing import Rehearsal
from orbitrt.runtime.backends import load_backend
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.engines import EngineSlot
from tests.support.exports import Exported, save
from tests.support.scenes import NAMES, as_deep, scene


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_manifest_records_every_variant_with_its_accuracy(bundle):
    manifest = json.loads((bundle / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["default_variant"]) == (2, "int8-96x96")
    assert [variant["precision"] for variant in manifest["variants"]] == ["int8", "fp16", "fp32"]
    for variant in manifest["variants"]:
        accuracy = variant["accuracy"]
        assert accuracy["engine"]["images"] == 64 and accuracy["engine"]["map50"] > 90
        assert accuracy["measured_on"].startswith("OpenVINO")
    assert str(bundle.parents[1]) not in json.dumps(manifest)


def test_validation_images_only_accept_or_refuse(model, data, limits, tmp_path, monkeypatch):
    real_read, real_quantize, read = scoring.read_image, pipeline.quantize, []

    def watched_quantize(*arguments):
        with monkeypatch.context() as patch:
            for module in ("data.scoring", "data.samples", "calibration.statistics"):
                patch.setattr(
                    f"orbitrt.{module}.read_image", lambda p: read.append(p) or real_read(p)
                )
            return real_quantize(*arguments)

    monkeypatch.setattr(pipeline, "quantize", watched_quantize)
    export(model, tmp_path / "out", ExportOptions("int8", data, limits=limits, calibration="max"))
    assert {path.parents[1].name for path in read} == {"train"} and len(set(read)) == 96


def test_the_search_sees_the_boxes_that_the_runtime_gives(model, tmp_path, rng):
    samples = []
    for number, size in enumerate([(200, 310), (97, 63), (40, 50)]):
        frame = as_deep(scene(rng, *size)[0])
        cv2.imwrite(str(path := tmp_path / f"{number}.png"), frame)
        samples.append(Sample(path, Labels.from_rows([[0, 0, 1, 1, 0, 0]])))
    master, backend = load_master(model), load_backend("openvino")
    scorer = Scorer(master.network, Camera(12, 256, 2.0), np.arange(2))
    trials = quantizing.Trials(master, scorer, backend)
    expected = trials(None, samples)
    assert all(len(result.found) for result in expected)
    for results in Rehearsal(trials.engine, backend, scorer)([None] * 3, samples):
        for ours, theirs in zip(results, expected, strict=True):
            assert ours.found.xyxy == pytest.approx(theirs.found.xyxy, abs=0.01)
            assert ours.labels.as_lists() == theirs.labels.as_lists()


def test_unlabelled_images_and_a_kept_decode_on_onnx_runtime(net, data, frames, tmp_path):
    model = save(
        Exported(net, "raw", reweigh=0.99), tmp_path / "m.onnx", names=dict(enumerate(NAMES))
    )
    images = shutil.copytree(data.parent / "valid/images", tmp_path / "sky")
    options = ExportOptions(
        "int8", images, limits=Limits(40, 20), calibration="max", backend="onnxruntime"
    )
    variant = export(model, tmp_path / "out", options).variant()
    assert variant.network.decodes_itself and "own boxes" in variant.accuracy["scored_against"]
    assert len(Detector(tmp_path / "out")(frames[0]))


def test_fp16_with_no_data_says_that_accuracy_is_not_checked(model, tmp_path, caplog):
    bundle = export(model, tmp_path / "out", ExportOptions("fp16", size=(64, 128)))
    assert [variant.name for variant in bundle.manifest.variants] == ["fp16-64x128", "fp32-64x128"]
    assert bundle.variant().accuracy is None and "NOT CHECKED" in caplog.text


def test_int8_with_no_data_is_refused(model, tmp_path):
    with pytest.raises(OrbitrtError, match="give --data"):
        export(model, tmp_path / "out", ExportOptions("int8"))


def test_int8_with_a_topk_that_cannot_be_cut_is_refused(net, data, tmp_path):
    module = Exported(net, "end-to-end", reweigh=0.9)
    model = save(module, tmp_path / "m.onnx", names=dict(enumerate(NAMES)))
    with pytest.raises(OrbitrtError, match=r"TopK or NMS.*--precision fp16"):
        export(model, tmp_path / "out", ExportOptions("int8", data))
    assert (
        not export(model, tmp_path / "out", ExportOptions("fp16", data)).variant().network.needs_nms
    )


def test_a_refusal_leaves_the_earlier_bundle_as_it_was(
    model, data, limits, own_bundle, monkeypatch
):
    def clip_everything(plans, *rest):
        return replace(plans[0], ranges=dict.fromkeys(plans[0].ranges, 0.3))

    monkeypatch.setattr(quantizing, "search", clip_everything)
    before = snapshot(own_bundle.parent)
    with pytest.raises(GateError, match=r"refused by the accuracy gate.*mAP50-95"):
        export(model, own_bundle, ExportOptions("int8", data, limits=limits, calibration="max"))
    assert snapshot(own_bundle.parent) == before


@pytest.mark.parametrize(
    ("target", "name", "fault", "expected"),
    [
        (os, "fsync", OSError(errno.ENOSPC, "No space left on device"), OrbitrtError),
        (EngineSlot, "store", KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_full_disk_or_ctrl_c_leaves_nothing_half_written(
    model, own_bundle, monkeypatch, target, name, fault, expected
):
    def fail(*arguments):
        raise fault

    before = snapshot(own_bundle.parent)
    monkeypatch.setattr(target, name, fail)
    with pytest.raises(expected):
        export(model, own_bundle, ExportOptions("fp32"))
    assert snapshot(own_bundle.parent) == before and list(own_bundle.parent.iterdir()) == [
        own_bundle
    ]


def test_an_export_replaces_a_bundle_but_never_a_users_files(model, own_bundle):
    (own_bundle / "flight.log").write_text("precious")
    with pytest.raises(OrbitrtError, match=r"flight\.log is not part of a bundle"):
        export(model, own_bundle, ExportOptions("fp32"))
    (own_bundle / "flight.log").unlink()
    export(model, own_bundle, ExportOptions("fp32"))
    assert not list(own_bundle.rglob("int8*"))


def test_the_peers_model_keeps_its_accuracy_in_int8_on_openvino(shared, tmp_path, monkeypatch):
    """Signed activations score under 43 here on some CPUs, against FP32's 54.3."""
    monkeypatch.setattr(quantizing, "search", lambda plans, *rest: plans[0])
    options = ExportOptions(
        "int8",
        shared / "data/spark/data.yaml",
        limits=Limits(3, 5),
        calibration="percentile-99.999",
    )
    accuracy = (
        export(shared / "peer/yolov8n-spark.onnx", tmp_path / "out", options).variant().accuracy
    )
    assert accuracy["fp32"]["map50_95"] == pytest.approx(54.3, abs=0.1)
    assert accuracy["engine"]["map50_95"] > 52
