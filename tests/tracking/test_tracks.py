import json

import cv2
import numpy as np
import pytest

from orbitrt.tracking.tracker import Tracker
from tests.support import scenes
from tests.support.commands import run
from tests.tracking.rigs import write_rig


def squares(centres, side):
    return np.hstack([centres - side / 2, centres + side / 2])


def test_ids_last_through_crossings_misses_and_uneven_times(rng):
    starts = np.array([[100, 100], [500, 104], [300, -100.0]])
    speeds, tracker, seen = np.array([[200, 0], [-200, 0], [0, 210]]), Tracker(), set()
    for number, time in enumerate(np.cumsum(rng.uniform(0.02, 0.05, 60))):
        present = [
            n
            for n in rng.permutation(3)
            if number < 3 or (not (n == 0 and 0.7 < time < 1.3) and rng.random() > 0.1)
        ]
        centres = (starts + time * speeds + rng.normal(0, 0.5, (3, 2)))[present]
        ids, velocities = tracker.update(squares(centres, 6), time)
        seen |= set(zip(present, ids.tolist(), strict=True))
    assert len(seen) == 3 and velocities == pytest.approx(speeds[present], abs=15)


def test_a_lost_track_or_a_false_alarm_is_forgotten():
    tracker, box = Tracker(memory=0.5), squares(np.array([[50.0, 50]]), 10)
    present = [1, 0, 0, 1, 1, 1, 0, 0, 0, 1, *[0] * 6, 1]
    ids = [tracker.update(box[:count], n / 10)[0].tolist() for n, count in enumerate(present)]
    assert [each[0] for each in ids if each] == [1, 2, 2, 2, 2, 3] and len(tracker.ids) == 1


def film(folder, rng, size, shift=0, count=12):
    """A square and a disc that move apart, in files whose numbers have no leading zeros."""
    folder.mkdir()
    for number in range(count):
        frame, x = scenes.sky(rng, *size), size[1] // 2 - shift
        scenes.draw_object(frame, (x - number, 12, x - number + 22, 34), 0)
        scenes.draw_object(frame, (x + number, size[0] - 36, x + number + 24, size[0] - 12), 1)
        cv2.imwrite(str(folder / f"{number}.png"), frame)
    return folder


def lines_of(*command):
    finished = run("track", *command)
    assert finished.status == 0, finished.stderr
    return [json.loads(line) for line in finished.stdout.splitlines()]


@pytest.mark.parametrize("full_every", [1, 4])
def test_a_large_frame_is_tracked_whole_or_by_crops(bundle, rng, tmp_path, full_every):
    frames = film(tmp_path / "frames", rng, (300, 400))
    lines = lines_of(
        bundle, frames, "--fps", 10, "--tile", "--full-every", full_every, "--conf", 0.5
    )
    best = [{b["name"]: b for b in line["detections"][::-1]} for line in lines]
    assert [line["time"] for line in lines] == pytest.approx(np.arange(12) / 10)
    for name, speed in (("square", -10), ("disc", 10)):
        assert len({boxes[name]["track"] for boxes in best}) == 1
        assert best[-1][name]["pixels_a_second"] == pytest.approx([speed, 0], abs=10)


def small_rig(path):
    return write_rig(
        path, size=(96, 96), matrix=np.array([[80, 0, 47.5], [0, 80, 47.5], [0, 0, 1]])
    )


def test_a_stereo_pair_is_ranged_with_times_from_a_file(bundle, rng, tmp_path):
    left, right = film(tmp_path / "l", rng, (96, 96)), film(tmp_path / "r", rng, (96, 96), 20)
    (tmp_path / "times").write_bytes(
        b"\xef\xbb\xbf" + b"".join(b"%d.5\r\n\r\n" % n for n in range(12))
    )
    options = "--cameras", small_rig(tmp_path / "rig.yml"), "--times", tmp_path / "times"
    last = lines_of(bundle, left, right, *options)[-1]
    depths = [box["position"][2] for box in last["detections"] if "position" in box]
    assert last["time"] == 11.5 and depths == pytest.approx([2, 2], rel=0.15)
    assert "give --fps" in run("track", bundle, left).error
    assert (
        "calibration's"
        in run(
            "track", bundle, left, right, "--fps", 1, "--cameras", write_rig(tmp_path / "b.yml")
        ).error
    )
    (right / "11.png").unlink()
    assert "fewer frames" in run("track", bundle, left, right, *options).error
