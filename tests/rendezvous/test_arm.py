import json
from pathlib import Path

import numpy as np
import pytest

from orbitrt.errors import OrbitrtError
from orbitrt.rendezvous.arm import Arm

TOOLBOX = json.loads(Path(__file__).with_name("toolbox.json").read_text())


def written(path, table, extra=""):
    rows = ("[[joint]]\nd = {}\na = {}\nalpha = {}\noffset = {}\n".format(*row) for row in table)
    path.write_text("".join(rows) + extra)
    return path


@pytest.mark.parametrize("name", ["paper", "odd"])
def test_poses_and_jacobians_are_robotics_toolboxs(name, tmp_path):
    case = TOOLBOX[name]
    arm, angles = Arm.load(written(tmp_path / "arm.toml", case["table"])), np.array(case["angles"])
    assert arm.pose(angles) == pytest.approx(np.array(case["poses"]), abs=1e-8)
    assert arm.jacobian(angles) == pytest.approx(np.array(case["jacobians"]), abs=1e-8)


def test_the_arm_that_ships_is_the_papers_on_a_base():
    arm, case = Arm.load(), TOOLBOX["paper"]
    assert arm.pose(np.array(case["angles"])) == pytest.approx(arm.base @ case["poses"], abs=1e-8)


@pytest.mark.parametrize("with_rotation", [False, True])
def test_inverse_kinematics_reaches_what_can_be_reached(rng, with_rotation):
    arm = Arm.load()
    poses = arm.pose(rng.uniform(arm.low, arm.high, (100, 6)))
    rotations = poses[:, :3, :3] if with_rotation else None
    angles = arm.solve(poses[:, :3, 3], arm.home, rotations, tries=16)
    columns = slice(0 if with_rotation else 3, 4)
    assert arm.pose(angles)[..., columns] == pytest.approx(poses[..., columns], abs=2e-6)
    assert ((arm.low <= angles) & (angles <= arm.high)).all()


def test_beyond_the_reach_or_the_limits_there_is_no_answer(tmp_path):
    arm = Arm.load(written(tmp_path / "arm.toml", [(0, 1, 0, 0)], "low = -1\nhigh = 1\n"))
    places = np.array([[np.cos(0.9), np.sin(0.9), 0], [0, 1, 0], [2, 0, 0], [0.5, 0, 0]])
    assert arm.solve(places, arm.home)[:, 0] == pytest.approx(
        [0.9, *[np.nan] * 3], 1e-5, nan_ok=True
    )


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("sped = 1", "sped"),
        ("low = 1", "home between"),
        ("high = 170", "high"),
        ("speed = nan", "speed"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, extra, cause):
    with pytest.raises(OrbitrtError, match=cause):
        Arm.load(written(tmp_path / "arm.toml", [(0, 1, 0, 0)], extra))
