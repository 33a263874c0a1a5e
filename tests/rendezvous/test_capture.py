import json

import numpy as np
import pytest
from PIL import Image

from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.encounters import SCRIPT, Encounter
from orbitrt.rendezvous.forecasting import load_forecaster
from orbitrt.rendezvous.simulation import Sight, calibrated_rig, fly_arm
from orbitrt.tracking.collisions import fly
from orbitrt.tracking.scene import Scene
from tests.support.commands import run
from tests.tracking.rigs import SIZE, boxes

ARM = Arm.load()


def flown(encounter, is_seen=lambda time: [True, True]):
    """On exact boxes with a little noise."""

    def sights():
        scene, rng = Scene(calibrated_rig(), spheres=True), np.random.default_rng(0)
        for time, centres in zip(SCRIPT.times, encounter.paths.at(SCRIPT.times), strict=True):
            views = (b + rng.normal(0, 0.15, b.shape) for b in boxes(centres[is_seen(time)]))
            yield Sight(time, [], [], scene.update(time, SIZE, *views).space)

    return fly_arm(encounter, sights(), ARM, load_forecaster())


def scripted(starts, velocities):
    return Encounter(0, fly(np.array(starts), np.array(velocities), np.full(2, 0.05), 3))


@pytest.mark.parametrize("seed", [1000, 1001, 1002, 1006])
def test_the_hand_meets_the_target_smoothly_and_within_its_limits(seed):
    flight = flown(Encounter.seeded(seed))
    states = np.vstack([moment.states for moment in flight.moments])
    assert flight.has_met and "servoing" in {moment.mode for moment in flight.moments}
    assert (np.abs(states[:, 1:]) <= [ARM.speeds, ARM.accelerations]).all()
    assert (np.abs(np.diff(states[:, :2], axis=0)) * 240 <= [ARM.speeds, ARM.accelerations]).all()
    assert seed % 2 or abs(flight.contact_error()) < 1 / 30


def test_the_other_sphere_is_not_taken_for_a_hidden_target():
    encounter = scripted([[0.1, 0, 2], [0.35, 0, 2]], [[0, 0, -0.1], [0, 0.05, 0]])
    assert flown(encounter, lambda time: [time > 0.6, True]).has_met


def test_a_target_out_of_reach_is_said_to_be():
    encounter = scripted([[0.1, 0, 2.9], [0.35, 0, 2]], [[0, 0, 0.02], [0, 0.05, 0]])
    flight = flown(encounter)
    assert flight.grip is None and flight.moments[-1].mode == "no meeting"
    assert not encounter.is_reachable(ARM)


def test_the_arm_stops_and_does_not_grip_when_the_cameras_go_dark():
    flight = flown(Encounter.seeded(1001), lambda time: [time < 0.4] * 2)
    assert flight.grip is None and flight.moments[-1].states[:, 1] == pytest.approx(0, abs=1e-9)


def test_the_command_closes_the_loop_through_the_shipped_model(tmp_path):
    assert run("export", "fast", "--precision", "fp32", "--out", tmp_path / "b").status == 0
    finished = run("capture", tmp_path / "b", "--seed", 1004, "--out", tmp_path / "out")
    summary = json.loads((tmp_path / "out/capture.json").read_text())
    assert finished.stdout.startswith("met: ") and summary["position_rms"] < 0.0075
    assert abs(summary["contact_time_error"]) < 1 / 30
    assert Image.open(tmp_path / "out/capture.gif").n_frames == len(summary["modes"])
    assert all(np.std(Image.open(tmp_path / f"out/{n}.png")) > 9 for n in ("paths", "joints"))
