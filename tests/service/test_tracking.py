import cv2

from orbitrt.service.outputs.reading import read_results
from tests.service.conftest import until_event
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
