import cv2
import pytest

from orbitrt.service.outputs.reading import read_results
from tests.service.conftest import until_event
from tests.support import scenes
from tests.tracking.test_tracks import film, small_rig


def serve_a_pair(launch, rng, tmp_path, right_side=96, tracking=""):
    """Gives the log's records."""
    for name, shift, size in (("l", 0, (96, 96)), ("r", 20, (right_side, right_side))):
        folder = film(tmp_path / name, rng, size, shift)
        video = cv2.VideoWriter(f"{folder}.avi", cv2.VideoWriter_fourcc(*"FFV1"), 5, size)
        for number in reversed(range(12)):  # so that the two close in
            video.write(cv2.imread(str(folder / f"{number}.png")))
        video.release()
    service = launch(
        f'sources.open = ["{tmp_path}/l.avi", "{tmp_path}/r.avi"]\n'
        f'tracking = {{cameras = ["{small_rig(tmp_path / "rig.yml")}"], margin_m = 1{tracking}}}'
    )
    until_event(service, "source_ended")
    service.__exit__()
    return list(read_results(service.state / "log"))


def test_a_pair_of_videos_gives_tracks_positions_and_conjunctions(launch, rng, tmp_path):
    records = serve_a_pair(launch, rng, tmp_path)
    *_, left, right = (record for record in records if "id" in record)
    assert left["pair"] == right["pair"] == left["id"] == 23
    ranged = {box["track"] for box in left["detections"] if "velocity" in box}
    assert len(ranged) == 2 and ranged == {
        box["track"] for box in right["detections"] if "track" in box
    }
    assert any(record.get("conjunctions") for record in records)
    assert any(record.get("event") == "conjunction" for record in records)


def test_a_pair_of_two_sizes_keeps_its_boxes_and_gets_no_positions(launch, rng, tmp_path):
    records = serve_a_pair(launch, rng, tmp_path, right_side=128)
    boxes = [box for record in records for box in record.get("detections", ())]
    assert boxes and not any("track" in box or "position" in box for box in boxes)
    assert any("another size" in record.get("detail", "") for record in records)


def test_with_spheres_only_the_disc_is_ranged(launch, rng, tmp_path):
    records = serve_a_pair(launch, rng, tmp_path, tracking=", spheres = true")
    *_, left, _ = (record for record in records if "id" in record)
    (ranged,) = (box for box in left["detections"] if "position" in box)
    assert ranged["xyxy"] == pytest.approx([48, 60, 72, 84], abs=1.5)


def test_between_full_frames_only_the_tracks_are_searched(launch, rng, tmp_path):
    folder = film(tmp_path / "frames", rng, (300, 400), count=6)
    video = cv2.VideoWriter(f"{folder}.avi", cv2.VideoWriter_fourcc(*"FFV1"), 10, (400, 300))
    for number in range(6):
        frame = cv2.imread(str(folder / f"{number}.png"))
        if number:
            scenes.draw_object(frame, (20, 140, 44, 164), 1)
        video.write(frame)
    video.release()
    service = launch(
        f'sources.open = ["{folder}.avi"]\ndetection = {{tile = true, conf = 0.5}}\n'
        "tracking = {on = true, full_every = 4}"
    )
    until_event(service, "source_ended")
    service.__exit__()
    results = [record for record in read_results(service.state / "log") if "id" in record]
    is_new = [any(box["xyxy"][0] < 60 for box in each["detections"]) for each in results]
    assert is_new == [False] * 4 + [True] * 2
    assert all({1, 2} <= {box["track"] for box in each["detections"]} for each in results)
