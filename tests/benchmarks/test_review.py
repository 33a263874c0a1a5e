import json
import re

import numpy as np
import onnx
import pytest

from orbitrt.benchmarks.review import brief, mission, robustness, slowing
from orbitrt.benchmarks.review.report import Report
from orbitrt.benchmarks.review.scenario import Scenario
from orbitrt.hardware import power
from tests.support.boards import MEMORY_CAP, clock_files, jetson, read_numbers
from tests.support.commands import run

QUICK = "--effort", 0.01, "--rate-hz", 100


def bench(bundle, out, *options):
    finished = run("bench", bundle.folder, "--out", out, *QUICK, *options)
    assert finished.status == 0, finished.stderr
    return Report.load(out), (out / "report.html").read_text()


@pytest.fixture(autouse=True)
def no_sensors(tmp_path, monkeypatch):
    monkeypatch.setattr(brief, "SYSTEM_ROOT", tmp_path / "root")


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.setattr(power, "RISE_SECONDS", 0)
    monkeypatch.setattr(power, "_SAMPLE_SECONDS", 0.001)
    monkeypatch.setattr(power, "_LEAST_READINGS", 1)
    monkeypatch.setattr(brief.Review, "power_seconds", 0.1)
    return jetson(tmp_path / "root")


def test_latency_reports_mark_their_figures_and_can_be_compared(laddered, data, board, tmp_path):
    real, _ = bench(laddered, tmp_path / "a", "--deadline-ms", 0.01, "--watts", 7)
    assert [(v.outcome, v.obtained) for v in real.verdicts] == [("fail", "measured")] * 2
    paced = real.table("power").rows[1]
    assert paced["watts"] == 7.5 and paced["watts_above_idle"] == 0 and paced["joules"] >= 0.075

    board.rename(tmp_path / "gone")
    report, page = bench(laddered, tmp_path / "b", "--deadline-ms", 10**5, "--data", data)
    assert [v.obtained for v in report.verdicts] == ["measured", "predicted", "published"]
    assert report.verdicts[1].outcome == "likely" and "was not measured" in report.verdicts[2].text
    rows = report.table("back to back").rows
    assert [row["variant"] for row in rows] == [v.name for v in laddered.manifest.variants]
    for row, variant in zip(rows, laddered.manifest.variants, strict=True):
        assert 0 < row["p50_ms"] <= row["p99_ms"] <= row["worst_ms"] and row["peak_mb"] > 20
        assert row["map50_95"] == pytest.approx(variant.accuracy["engine"]["map50_95"], abs=0.01)
    assert report.table("power") is None and not re.search(r"https?:|<script", page)
    assert page.index('id="verdicts"') < page.index("<h2>")
    compared = run("compare", tmp_path / "a", tmp_path / "b/report.json").stdout
    assert re.search(r"int8-96x96, p50 ms: \S+ -> \S+, [+-]\d+% \(measured\)", compared)


def test_the_dose_report_is_emulated_here_and_says_what_it_assumes(
    laddered, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(mission, "_SHARES", (1.0, 0.5))
    monkeypatch.setattr(slowing, "_PAIRS", 1)
    monkeypatch.setattr(robustness, "FLIPS", (10**4,))
    monkeypatch.setattr(robustness, "_IMAGES", 1200)
    scenario = 'name = "<b>x"\nkrad_a_year = 5\npoints = [{krad = 40, gpu = 0.5}, {krad = 0}]'
    (tmp_path / "dose.toml").write_bytes(b"\xef\xbb\xbf" + scenario.replace("\n", "\r\n").encode())
    options = "--tid", "--scenario", tmp_path / "dose.toml", "--data", data, "--deadline-ms", 10**5
    report, page = bench(laddered, tmp_path, *options)
    assert "40 krad (8 years)" in report.question and "ASSUMPTION" in page and "<b>" not in page
    assert [v.obtained for v in report.verdicts][:2] == ["emulated", "predicted"]
    new, _, old, _ = report.table("doses").rows
    assert old["orin_ms"] > 1.5 * new["orin_ms"] and old["joules"] is None
    assert {row["lowest_percent"] for row in report.table("lowest clocks").rows} == {50}
    clean, slight, _, severe, *_ = report.table("sensor").rows
    assert clean["fp32"] > severe["fp32"] + 10 and slight["snr_db"] - severe[
        "snr_db"
    ] == pytest.approx(24.08, abs=0.01)
    assert all(report.table("flips").rows[-1][p] < clean[p] / 2 for p in ("int8", "fp16", "fp32"))


def test_on_a_jetson_the_real_clocks_are_set_and_restored(laddered, board, tmp_path, monkeypatch):
    monkeypatch.setattr(mission, "_SHARES", (1.0, 0.7))
    report, _ = bench(laddered, tmp_path, "--tid", "--scenario", "cpu-only", "--deadline-ms", 10**5)
    assert [row["reached_percent"] for row in report.table("slowdown").rows] == [100, 70]
    assert report.verdicts[0].obtained == "measured" and report.table("doses").rows[0]["joules"]
    assert "predicted" not in json.dumps([v.obtained for v in report.verdicts])
    usual = clock_files() | {MEMORY_CAP: 3199000000}
    assert read_numbers(board, usual) == usual


def test_exactly_so_many_bits_are_flipped(bundle, rng):
    graph = (bundle / "int8-96x96/cpu.onnx").read_bytes()
    before = np.frombuffer(onnx.load_from_string(graph).SerializeToString(), np.uint8)
    after = np.frombuffer(robustness.with_flipped_bits(graph, 500, rng), np.uint8)
    assert np.unpackbits(before ^ after).sum() == 500


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("points = [{krad = 1, gpu = 50}]", "<= 1"),
        ("points = [{krad = 1, emc = 0.5}]", "unknown field `emc`"),
        ("points = [{krad = 1}, {krad = 1}]", "given twice"),
        ("points = []", "length >= 1"),
    ],
)
def test_a_scenarios_mistakes_are_named(bundle, text, message, tmp_path):
    (tmp_path / "s.toml").write_text(f'name = "s"\n{text}')
    assert message in run("bench", bundle, "--tid", "--scenario", tmp_path / "s.toml").error


def test_the_scenarios_that_ship_are_labelled_as_assumptions():
    assert {Scenario.load(name).basis for name in ("all-clocks", "cpu-only")} == {"assumption"}
