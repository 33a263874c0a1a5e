import cv2
import numpy as np
import pytest

from orbitrt import OrbitrtError
from orbitrt.tracking.calibration import load_rig
from orbitrt.tracking.collisions import fly
from orbitrt.tracking.scene import Scene
from orbitrt.tracking.stereo import Stereo
from tests.tracking.rigs import MATRIX, SIZE, boxes, pose, write_rig

WIDE = -0.25, 0.08, 0.001, -0.001, 0


@pytest.fixture
def rig(tmp_path):
    return load_rig([write_rig(tmp_path / "rig.yml")])


def points(rng, count):
    return rng.uniform((0.1, -0.3, 1.5), (0.4, 0.3, 3), (count, 3))


@pytest.mark.parametrize("degrees", [0, 12])
@pytest.mark.parametrize("lens", [(0,) * 5, WIDE])
@pytest.mark.parametrize("suffix", ["yml", "xml"])
def test_shuffled_boxes_are_paired_and_placed(tmp_path, rng, degrees, lens, suffix):
    truth, order = points(rng, 8), rng.permutation(8)
    left, right = boxes(truth, 0.05, degrees, lens)
    stereo = Stereo(load_rig([write_rig(tmp_path / f"rig.{suffix}", degrees, lens)]))
    seen = stereo.locate(left, right[order], SIZE)
    assert np.array_equal(order[seen.right], seen.left) and len(seen.left) == 8
    assert seen.positions == pytest.approx(truth, abs=3e-4)
    assert seen.radii == pytest.approx(0.05, rel=0.02)


def test_ros_files_and_a_world_frame_give_the_same_places(tmp_path, rng):
    turn, shift = pose(12)
    rectified = cv2.stereoRectify(
        MATRIX, np.array(WIDE), MATRIX, np.array(WIDE), SIZE[::-1], turn, shift[:, None]
    )
    for side, rotation, projection in zip("lr", rectified[:2], rectified[2:4], strict=True):
        tables = {"camera_matrix": MATRIX, "distortion_coefficients": np.array([WIDE])}
        tables |= {"rectification_matrix": rotation, "projection_matrix": projection}
        text = "camera_name: a\ndistortion_model: plumb_bob\n" + "".join(
            f"{k}:\n  rows: {len(v)}\n  cols: {v.shape[1]}\n  data: {v.ravel().tolist()}\n"
            for k, v in tables.items()
        )
        (tmp_path / side).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    truth, world = points(rng, 3), cv2.Rodrigues(np.array([0.3, 1, 2.0]))[0]
    views = *boxes(truth, 0.05, 12, WIDE), SIZE
    assert Stereo(load_rig([tmp_path / "l", tmp_path / "r"])).locate(
        *views
    ).positions == pytest.approx(truth, abs=3e-4)
    moved = write_rig(
        tmp_path / "w.yml", 12, WIDE, R_world=world, T_world=np.array([[1.0], [2], [3]])
    )
    placed = Stereo(load_rig([moved])).locate(*views).positions
    assert placed @ world.T + (1, 2, 3) == pytest.approx(truth, abs=3e-4)
    for files, message in ((["r", "l"], "right camera's file"), (["l"], "a file for each")):
        with pytest.raises(OrbitrtError, match=message):
            load_rig([tmp_path / name for name in files])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("-0.5", "-500."), "in metres"),
        (("M2:", "M3:"), "no M2"),
        (("[", "{{"), "not an OpenCV"),
        (("1108.5", "abc"), "no number"),
    ],
)
def test_a_bad_calibration_is_named(tmp_path, change, message):
    path = write_rig(tmp_path / "rig.yml")
    path.write_text(path.read_text().replace(*change))
    with pytest.raises(OrbitrtError, match=message):
        load_rig([path])


def test_no_disparity_a_crossed_pair_or_a_cut_box_has_no_range(rig):
    box, stereo = np.array([[600.0, 300, 620, 320]]), Stereo(rig)
    along, cut = np.array([1, 0, 1, 0]), box * (1, 0, 1, 1)
    for left, right in (
        (box, box),
        (box, box - 0.5 * along),
        (box, box + 90 * along),
        (cut, cut - 200 * along),
        (box, box[:0]),
    ):
        assert not len(stereo.locate(left, right, SIZE).positions)
    assert len(stereo.locate(box, box - 200 * along, SIZE).positions)


def test_the_stated_uncertainty_is_the_scatter(rig, rng):
    truth, stereo, squares = np.array([[0.3, 0.1, 2.5]]), Stereo(rig), []
    views, sigma = boxes(truth), 0.5 + 0.03 * 1108.5 * 0.1 / 2.5
    for _ in range(300):
        seen = stereo.locate(*(v + np.tile(rng.normal(0, sigma, 2), 2) for v in views), SIZE)
        squares += [
            e @ np.linalg.inv(c) @ e
            for e, c in zip(seen.positions - truth, seen.covariances, strict=True)
        ]
    assert np.mean(squares) == pytest.approx(3, rel=0.2)


def test_a_collision_is_foreseen_and_followed_at_uneven_times(rig, rng):
    starts, speeds = np.array([[-0.2, 0, 2], [0.7, 0.04, 2]]), np.array([[0.5, 0, 0], [-0.3, 0, 0]])
    paths, scene = fly(starts, speeds, np.full(2, 0.05), 2), Scene(rig)
    times, ((contact, *_),), lines = np.cumsum(rng.uniform(0.02, 0.05, 50)), paths.collisions, []
    for time, places in zip(times, paths.at(times), strict=True):
        left, right = (view + rng.normal(0, 0.3, view.shape) for view in boxes(places))
        found = [{}, {}]
        lines.append((time, found, scene.update(time, SIZE, left, right[::-1]).annotate(found)))
    assert "velocity" not in lines[0][1][0] and not lines[3][2] and not lines[-1][2]
    time, found, (warning,) = lines[20]
    assert warning["tracks"] == [1, 2] and time + warning["contact_in_s"] == pytest.approx(
        contact, abs=1 / 30
    )
    for boxes_then, truth in ((found, speeds), (lines[-1][1], paths.velocities[-1])):
        assert np.array([b["velocity"] for b in boxes_then]) == pytest.approx(truth, abs=0.04)
        assert np.array([b["window_velocity"] for b in boxes_then]) == pytest.approx(
            truth, abs=0.15
        )


def test_an_object_that_comes_at_the_rig_is_a_conjunction_with_track_0(rig):
    scene = Scene(rig)
    for frame in range(6):
        warnings = scene.update(frame / 30, SIZE, *boxes([[0.25, 0, 3 - frame / 30]])).annotate(
            [{}]
        )
    assert warnings[0]["tracks"] == [0, 1] and warnings[0]["contact_in_s"] == pytest.approx(
        2.53, abs=0.03
    )
