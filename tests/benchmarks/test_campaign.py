import json

import pytest

from orbitrt.benchmarks.campaign import flips, overhead, soak
from tests.support.commands import run


def test_the_bound_is_clopper_and_pearsons():
    from scipy.stats import beta

    for hits, count in ((300, 300), (297, 300), (5, 10)):
        assert flips.lower_bound(hits, count) == pytest.approx(
            beta.ppf(0.05, hits, count - hits + 1)
        )


def test_a_small_campaign_finds_right_answers_and_caught_flips(bundle, data, tmp_path, monkeypatch):
    monkeypatch.setattr(flips, "_COST_SECONDS", 0.5)
    monkeypatch.setattr(soak, "_OVERLOAD_SECONDS", 2)
    monkeypatch.setattr(soak, "_OVERLOAD", 2)
    monkeypatch.setattr(overhead, "_ROUNDS", 1)
    sizes = "--repeats", 1, "--flips", 10, "--frames", 100
    finished = run(
        "campaign", bundle, "--source", data.with_name("valid"), "--out", tmp_path, *sizes
    )
    assert "error" not in finished.stderr
    findings = {
        f["name"]: f for f in json.loads((tmp_path / "campaign.json").read_text())["findings"]
    }
    assert len(findings) == len(finished.stdout.splitlines()) == 12
    # Whether the timed ones are met is for a benchmark to say.
    assert findings["answers"]["met"] and findings["bit flips"]["figures"]["caught"] == 10
