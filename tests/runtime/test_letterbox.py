import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.errors import FrameError, OrbitrtError
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.letterbox import Preprocessor, fit
from orbitrt.runtime.network import Network

COLOUR, MONO = Network(64, 96, 3, 1), Network(64, 96, 1, 1)
sides = st.integers(1, 300)


def in_bytes(network):
    tensor = np.empty((1, network.height, network.width, network.channels), np.uint8)
    return Preprocessor(network, Camera(), tensor)


@pytest.mark.parametrize("size", [(384, 640), (640, 640)])
@pytest.mark.parametrize("shape", [(720, 1280), (479, 641), (1200, 333)])
def test_a_marker_maps_back_within_a_pixel(size, shape):
    frame, preprocess = np.zeros(shape, np.uint8), in_bytes(Network(*size, 1, 1))
    frame[401:440, 270:311] = 255
    box = preprocess(frame)
    inside = preprocess.tensor[
        0, box.top : box.top + box.height, box.left : box.left + box.width, 0
    ]
    moments = cv2.moments(inside)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5 + (box.left, box.top)
    xyxy = np.tile(centre, (1, 2)).astype(np.float32)
    box.to_frame(xyxy)
    assert xyxy[0, :2] == pytest.approx([290.5, 420.5], abs=1)


@given(sides, sides)
def test_the_frame_fills_one_side_and_the_odd_pixel_goes_right_or_down(height, width):
    box = fit(height, width, 64, 96)
    assert box.height == 64 or box.width == 96
    assert 64 - box.height - 2 * box.top in (0, 1) and 96 - box.width - 2 * box.left in (0, 1)


@given(
    st.lists(
        st.tuples(sides, sides, st.sampled_from([(), (1,), (3,), (4,)])), min_size=2, max_size=3
    )
)
def test_bytes_and_floats_agree_and_keep_nothing_of_the_frame_before(shapes):
    for network in (COLOUR, MONO):
        reused = in_bytes(network)
        for height, width, channels in shapes:
            frame = np.random.default_rng(0).integers(0, 256, (height, width, *channels), np.uint8)
            fresh = Preprocessor(network, Camera())
            assert reused(frame) == fresh(frame)
            assert np.allclose(reused.tensor[..., ::-1].transpose(0, 3, 1, 2) / 255, fresh.tensor)


@pytest.mark.parametrize("depth", [10, 12, 16])
def test_a_single_count_of_contrast_survives(depth):
    frame = np.full((64, 96), 600, np.uint16)
    frame[10, 10], frame[20, 20] = 640, 601
    preprocess = Preprocessor(MONO, Camera(depth))
    preprocess(frame)
    counts = preprocess.tensor[0, 0] * (2**depth - 1)
    assert [counts[10, 10], counts[20, 20], counts[0, 0]] == pytest.approx(
        [640, 601, 600], abs=0.01
    )


def test_black_level_and_gamma():
    curve = Camera(12, 95, 2.0).tone_curve
    assert curve[[0, 95, 1095, 4095]] == pytest.approx([0, 0, 0.5, 1])


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "grbg", "gbrg"])
def test_bayer_patterns_name_the_top_left_square(pattern):
    square = np.array([{"r": 200, "g": 100, "b": 20}[letter] for letter in pattern], np.uint8)
    image = Camera(pixel_format=f"bayer_{pattern}").develop(np.tile(square.reshape(2, 2), (4, 4)))
    assert (image == (20, 100, 200)).all()


@pytest.mark.parametrize(
    ("camera", "frame", "message"),
    [
        (Camera(), np.zeros((8, 8), np.uint16), "ambiguous.*--bit-depth"),
        (Camera(12), np.full((8, 8), 65520, np.uint16), "not 12-bit"),
        (Camera(), np.zeros((8, 8, 3), np.float32), "float32"),
        (Camera(), np.zeros((3, 8, 8), np.uint8), "shape"),
        (Camera(), np.zeros((0, 8), np.uint8), "shape"),
        (Camera(), None, "NoneType"),
        (Camera(pixel_format="nv12"), np.zeros((8, 8), np.uint8), "whole nv12"),
        (Camera(), np.broadcast_to(np.uint8(0), (10001, 10000)), "100 megapixels"),
    ],
)
def test_unusable_frames_are_refused(camera, frame, message):
    with pytest.raises(FrameError, match=message):
        camera.develop(frame)


@pytest.mark.parametrize("wrong", [(7,), (8, 16), (12, 4095), (12, 0, 0), (8, 0, 1, "rgb")])
def test_impossible_cameras_are_refused(wrong):
    with pytest.raises(OrbitrtError):
        Camera(*wrong)
