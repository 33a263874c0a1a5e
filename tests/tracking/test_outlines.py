import cv2
import numpy as np
import pytest

from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import Detections
from orbitrt.tracking.calibration import load_rig
from orbitrt.tracking.scene import Scene
from tests.tracking.rigs import MATRIX, SIZE, boxes, write_rig


def picture(centres, rng):
    """Spheres lit from one side, farthest first, each pixel the mean of four rays."""
    rows, columns = np.mgrid[: 2 * SIZE[0], : 2 * SIZE[1]].astype(np.float32) / 2 - 0.25
    light = np.full(rows.shape, 0.002, np.float32)
    for centre, box in zip(np.array(centres), boxes(centres)[0], strict=True):
        x1, y1, x2, y2 = (2 * box + (-4, -4, 4, 4)).astype(int)
        part = np.s_[y1:y2, x1:x2]
        rays = (
            np.dstack([columns[part], rows[part], np.ones_like(rows[part])])
            @ np.linalg.inv(MATRIX).T
        )
        rays /= np.linalg.norm(rays, axis=2, keepdims=True)
        depth = 0.05**2 - centre @ centre + (rays @ centre) ** 2
        normals = ((rays @ centre - np.sqrt(depth.clip(0)))[..., None] * rays - centre) / 0.05
        light[part] = np.where(
            depth > 0, 0.03 + 0.6 * (normals @ (0.8, 0, -0.6)).clip(0), light[part]
        )
    shown = np.sqrt(cv2.resize(light, SIZE[::-1], interpolation=cv2.INTER_AREA))
    return (255 * shown + rng.normal(0, 1, SIZE)).clip(0, 255).astype(np.uint8)


def detected(*xyxy):
    count = len(xyxy)
    return Detections(np.float32(xyxy).reshape(-1, 4), np.full(count, 0.5), np.ones(count, int))


@pytest.fixture
def scene(tmp_path):
    return Scene(load_rig([write_rig(tmp_path / "rig.yml")]), spheres=True)


@pytest.mark.parametrize("centre", [(0, 0, 3), (0.9, 0.45, 2), (-0.4, 0.1, 1), (0.05, 0, 0.4)])
@pytest.mark.parametrize("depth", [8, 12])
def test_a_loose_box_is_drawn_onto_the_limb(scene, rng, centre, depth):
    frame, (true,) = picture([centre], rng), boxes([centre])[0]
    frame = frame if depth == 8 else frame.astype(np.uint16) << 4
    loose = true + rng.uniform(-0.12, 0.12, 4) * (true[2] - true[0])
    (box,) = scene.refined(detected(loose), frame, Camera(depth), 0, 0).xyxy
    assert box == pytest.approx(true, abs=max(0.7, 0.007 * (true[2] - true[0])))


def test_one_box_gives_two_spheres_that_overlap_and_an_empty_one_none(scene, rng):
    centres = [(0.07, 0.03, 2.1), (0, 0, 2)]
    true = boxes(centres)[0]
    found = detected((9, 9, 90, 90), np.r_[true[:, :2].min(0), true[:, 2:].max(0)], (0, 0, 3, 3))
    spheres = scene.refined(found, picture(centres, rng), Camera(), 0, 0).xyxy
    assert spheres[np.argsort(-spheres[:, 0])] == pytest.approx(true, abs=1.2)


def test_a_missed_sphere_is_followed_only_while_its_limb_shows(scene, rng):
    frame, (left, right) = picture([(0, 0, 2)], rng), boxes([(0, 0, 2)])
    scene.refined(detected(*left), frame, Camera(), 0, 0)
    scene.update(0, SIZE, left, right)
    followed = scene.refined(detected(), frame, Camera(), 0.03, 0)
    assert followed.scores.tolist() == [0] and followed.classes.tolist() == [1]
    assert not len(scene.refined(detected(), picture([(0.5, 0, 2)], rng), Camera(), 0.03, 0))
