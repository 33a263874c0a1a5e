import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.training import augment
from orbitrt.training.augment import Picture


def marked(dtype=np.uint8, channels=3):
    image = np.zeros((48, 64, channels), dtype)
    image[10:22, 30:50] = np.iinfo(dtype).max
    return Picture(image, np.array([[30.0, 10, 50, 22]]), np.array([4]))


def assert_boxes_hold_the_marks(picture, slack):
    bright = picture.image[..., 0] > 0.6 * np.iinfo(picture.image.dtype).max
    for x1, y1, x2, y2 in picture.boxes.round().astype(int):
        assert bright[y1 + slack : max(y2 - slack, 0), x1 + slack : max(x2 - slack, 0)].all()
    assert set(picture.classes) <= {4}
    return bright


@given(
    st.integers(0, 2**31),
    st.sampled_from([1, 4]),
    st.sampled_from([np.uint8, np.uint16]),
    st.sampled_from([1, 3]),
)
def test_boxes_follow_their_objects_through_turns_and_mosaics(seed, count, dtype, channels):
    rng = np.random.default_rng(seed)
    turned = [augment.turn(marked(dtype, channels), rng) for _ in range(count)]
    assert assert_boxes_hold_the_marks(turned[0], slack=0).sum() == 240
    picture = augment.compose(turned, (64, 96), rng, share=rng.choice([1, 0.7]))
    bright = assert_boxes_hold_the_marks(picture, slack=1)
    for x1, y1, x2, y2 in picture.boxes.round().astype(int):
        bright[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = False
    assert not bright[4:-4, 4:-4].any()  # only a sliver at the edge may go unlabelled


@pytest.mark.parametrize("side", [2, 4])
def test_a_tiny_object_keeps_its_label_and_is_never_shrunk_to_a_speck(side, rng):
    box = np.array([[30.0, 30, 30 + side, 30 + side]])
    tiny = Picture(np.zeros((64, 64, 3), np.uint8), box, np.array([0]))
    boxes = [augment.compose([tiny], (64, 64), rng).boxes for _ in range(200)]
    sides = np.diff(np.concatenate(boxes)[:, ::2])
    assert len(sides) == 200 and sides.min() == pytest.approx(min(side, 3))


def test_contrast_mosaic_equalises_and_pastes_with_labels(rng):
    dim = marked()
    dim.image[:] = dim.image // 32 + 10
    assert augment.equalise(dim).image.max() == 255
    pasted = augment.paste_small_objects(marked(), rng)
    assert len(pasted.boxes) > 1
    assert assert_boxes_hold_the_marks(pasted, slack=0).sum() == 240 * len(pasted.boxes)
    assert len(augment.contrast_quartet(marked(), rng)) == 4


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_exposure_gives_rgb_from_0_to_1(dtype, rng):
    blue = np.zeros((4, 6, 3), dtype)
    blue[..., 0] = np.iinfo(dtype).max // 2
    planes = np.mean([augment.expose(blue, rng) for _ in range(300)], axis=(0, 2, 3))
    assert planes == pytest.approx([0.03, 0.03, 0.5], abs=0.04)
