import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt import Detections, Detector
from orbitrt.runtime.boxes import area, intersect, iou
from orbitrt.runtime.tiling import merge_tiles, plan_tiles
from tests.support import scenes


def as_found(xyxy):
    xyxy = np.array(xyxy, np.float32).reshape(-1, 4)
    return Detections(xyxy, np.full(len(xyxy), 0.9, np.float32), np.zeros(len(xyxy), np.int32))


def tiled(objects, overview=()):
    """What a perfect detector would see in each tile of a 1000x1000 frame, merged."""
    tiles, objects = plan_tiles(1000, 1000, 320, 320), np.array(objects).reshape(-1, 4)
    seen = [intersect(objects, tile) - np.tile(tile[:2], 2) for tile in tiles]
    merged = merge_tiles(tiles, [as_found(s[area(s) > 0]) for s in seen], as_found(overview))
    return sorted(merged.xyxy.tolist())


@given(st.integers(1, 1500), st.integers(1, 1500))
def test_tiles_cover_the_frame_at_full_resolution(height, width):
    tiles, covered = plan_tiles(height, width, 96, 160), np.zeros((height, width), bool)
    for x1, y1, x2, y2 in tiles:
        assert (y2 - y1, x2 - x1) == (min(96, height), min(160, width))
        covered[y1:y2, x1:x2] = True
    assert covered.all() if height > 96 or width > 160 else not len(tiles)


@given(st.integers(0, 500), st.integers(0, 500), st.integers(6, 499), st.integers(6, 499))
def test_one_object_anywhere_comes_out_as_one_box(x, y, width, height):
    (box,) = tiled([x, y, x + width, y + height])
    assert box == pytest.approx([x, y, x + width, y + height], abs=3)


@pytest.mark.parametrize(
    ("objects", "overview"),
    [
        ([], []),
        ([[200, 100, 340, 150]], [[198, 98, 343, 153]]),
        ([[100, 100, 800, 700]], [[100, 100, 800, 700]]),
        ([[280, 100, 318, 140], [319, 100, 360, 140]], [[279, 99, 361, 141]]),
        ([[150, 100, 400, 140], [150, 141, 400, 180]], []),
    ],
    ids=["none", "across a seam", "larger than a tile", "adjacent", "adjacent and both cut"],
)
def test_seams_neither_split_nor_join(objects, overview):
    assert tiled(objects, overview) == objects


def test_tiling_finds_what_the_whole_frame_is_too_coarse_for(bundle, rng):
    frame = scenes.sky(rng, 400, 500)
    objects = np.array([[20, 30, 42, 50], [82, 200, 106, 224], [300, 140, 320, 166]])
    for box in objects:
        scenes.draw_object(frame, box, 0)
    assert not (iou(objects[:, None], Detector(bundle)(frame).xyxy) > 0.5).any()
    found = Detector(bundle, 0.5, tile=True)(frame)
    assert len(found) == 3 and (iou(objects[:, None], found.xyxy).max(1) > 0.6).all()
