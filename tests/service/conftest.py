import json
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
import pytest

from orbitrt import Detector
from orbitrt.benchmarks.campaign.launching import Launched, wait_for
from tests.support import scenes


def png(frame):
    return cv2.imencode(".png", frame)[1].tobytes()


def detect(service, frame):
    status, body = service.ask("/detect", png(frame))
    assert status == 200, body
    return json.loads(body)


def until_event(service, kind, containing=""):
    def found():
        events = service.status()["events"]
        return [e for e in events if e["event"] == kind and containing in e["detail"]]

    return wait_for(found, f"{kind} {containing}")[-1]


@pytest.fixture(scope="session")
def boxes(bundle):
    with Detector(bundle) as detector:
        yield lambda frame: detector(frame).to_json(detector.names)


@pytest.fixture(scope="session")
def frame():
    return scenes.scene(np.random.default_rng(3), 120, 160)[0]


@pytest.fixture
def controls(tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN", str(tmp_path / "controls"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    (tmp_path / "controls").mkdir()
    return tmp_path / "controls"


@pytest.fixture
def launch(bundle, controls, tmp_path):
    with ExitStack() as stack:
        yield lambda settings="", bundle=bundle: stack.enter_context(
            Launched(bundle, tmp_path, settings, "tests.standins.service")
        )


@pytest.fixture(scope="module")
def service(bundle, tmp_path_factory):
    limits = "[http]\nmax_body_mb = 2\nmax_megapixels = 1\nqueue = 2\n"
    with Launched(bundle, tmp_path_factory.mktemp("service"), limits) as launched:
        yield launched
