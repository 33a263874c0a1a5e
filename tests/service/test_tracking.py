import cv2

from orbitrt.service.outputs.reading import read_results
from tests.service.conftest import until_event
from tests.support import scenes
from tests.tracking.test_tracks import film, small_rig


def test_a_pair_of_videos_gives_tracks_positions_and_conjunctions(launch, rng, tmp_path):
    for name, shift in (("l", 0), ("r", 20)):
        folder = film(tmp_path / name, rng, (96, 96), shift)
        video = cv2.VideoWriter(f"{folder}.avi", cv2.VideoWriter_fourcc(*"FFV1"), 5, (96, 96))
        for number in reversed(range(12)):  # so that the two close in
            video.write(cv2.imread(str(folder / f"{number}.png")))
        video.release()
    service = launch(
        f'sources.open = ["{tmp_path}/l.avi", "{tmp_path}/r.avi"]\n'
        f'tracking = {{cameras = ["{small_rig(tmp_path / "rig.yml")}"], margin_m = 1}}'
    )
    until_event(service, "source_ended")
    service.__exit__()
    records = list(read_results(service.state / "log"))
    *_, left, right = (record for record in records if "id" in record)
    assert left["pair"] == right["pair"] == left["id"] == 23
    ranged = {box["track"] for box in left["detections"] if "velocity" in box}
    assert len(ranged) == 2 and ranged == {
        box["track"] for box in right["detections"] if "track" in box
    }
    assert any(record.get("conjunctions") for record in records)
    assert any(record.get("event") == "conjunction" for record in records)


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
