import math

import numpy as np
import onnx
import pytest

from orbitrt import Detector
from orbitrt.export import pipeline, skipping
from orbitrt.export.pipeline import ExportOptions
from tests.support import scenes


@pytest.fixture(scope="module")
def bundles(model, data, limits, tmp_path_factory):
    """One in format 1, which had no guards, and one with every level guarded."""
    folder = tmp_path_factory.mktemp("skipping")
    options = ExportOptions("int8", data, limits=limits, calibration="max")
    with pytest.MonkeyPatch.context() as patch:
        for name, least, version in (("dense", math.inf, 1), ("guarded", 0, 2)):
            patch.setattr(skipping, "LEAST_PRODUCTS", least)
            patch.setattr(pipeline, "FORMAT_VERSION", version)
            pipeline.export(model, folder / name, options)
    return folder / "dense", folder / "guarded"


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("variant", ["int8", "fp32"])
def test_no_box_is_lost_at_any_threshold(bundles, frames, rng, backend, variant):
    graph = onnx.load(bundles[1] / f"{variant}-96x96/cpu.onnx").graph
    assert sum(node.op_type == "If" for node in graph.node) == 3
    counts = set()
    for conf in (0, 0.01, 0.25):
        dense, guarded = (Detector(b, conf, variant=variant, backend=backend) for b in bundles)
        for frame in (*frames, scenes.sky(rng, 96, 96), frames[0]):
            expected = dense(frame)
            assert guarded(frame).matches(expected, pixels=1e-3, score=1e-5)
            counts.add(len(expected))
    assert min(counts) == 0 and max(counts) > 50


def test_an_empty_level_is_skipped_but_not_on_a_golden_frame(bundles, rng):
    guarded, sky = Detector(bundles[1])._pipeline, scenes.sky(rng, 96, 96)
    assert np.all(guarded.raw_outputs(sky)[0].any(axis=1))
    guarded.submit(sky)
    assert not guarded._run()[0].any()
