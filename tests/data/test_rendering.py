import json

import cv2
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from orbitrt.data.dataset import load_dataset
from orbitrt.data.rendering.bodies import DEBRIS, Body, Part, load_spacecraft
from orbitrt.data.rendering.chance import attitude
from orbitrt.data.rendering.debris import debris
from orbitrt.data.rendering.finishes import Finish
from orbitrt.data.rendering.geometry import Pinhole, Pose, bounds_in_frame
from orbitrt.data.rendering.scenes import render_scene
from orbitrt.data.rendering.settings import Stage, usual_sides
from orbitrt.data.rendering.solids import Kit, prism
from orbitrt.data.rendering.spacecraft import spacecraft
from orbitrt.data.rendering.tracer import Light, Tracer
from tests.support.commands import run

CAMERA = Pinhole(72, 96, 50)
FRAME = np.float32([(0, 0), (96, 0), (96, 72), (0, 72)])
WHITE = Finish(np.ones((2, 2, 3)), roughness=1)
HEADLIGHT, DARK = Light(np.array([0, 0, -1]), np.ones(3)), Light(np.array([0, 0, -1]), np.zeros(3))
seeds = st.integers(0, 2**31)


def extent_of(mask):
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([x, y, x + width, y + height])


def files_in(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@given(seeds)
def test_the_box_in_the_frame_is_that_of_the_clipped_triangles(seed):
    corners = np.random.default_rng(seed).uniform(-150, 240, (2, 3, 2)).astype(np.float32)
    clipped = [cv2.intersectConvexConvex(triangle, FRAME)[1] for triangle in corners]
    box = bounds_in_frame(corners.transpose(2, 0, 1).astype(float), CAMERA.extent)
    if shown := [polygon.reshape(-1, 2) for polygon in clipped if polygon is not None]:
        points = np.concatenate(shown)
        assert box == pytest.approx([*points.min(0), *points.max(0)], abs=0.01)
    else:
        assert box is None


@settings(max_examples=20)
@given(seeds)
def test_a_traced_body_fills_its_box_and_the_box_clips_nothing(seed):
    rng = np.random.default_rng(seed)
    body = Body([Part(prism(6), WHITE)], DEBRIS).normalised()
    pose = Pose(attitude(rng), CAMERA.ray(rng.uniform(0, CAMERA.extent)) * 8, 2.0)
    patch, cover = Tracer(body)(CAMERA, pose, (HEADLIGHT, DARK)), np.zeros((72, 96))
    cover[patch.window] = patch.cover[..., 0]
    assert extent_of(cover > 0) == pytest.approx(patch.box, abs=2)
    corners = pose.radius * body.triangles.reshape(-1, 3) @ pose.rotation.T + pose.position
    pixels = cv2.projectPoints(corners, np.zeros(3), np.zeros(3), CAMERA.matrix, None)[0] + 0.5
    outline, _ = cv2.intersectConvexConvex(cv2.convexHull(pixels.astype(np.float32)), FRAME)
    assert cover.sum() == pytest.approx(outline, rel=0.02, abs=2)


def test_shadows_are_hard_and_fall_away_from_the_sun():
    kit = Kit()
    kit.add(prism(4), WHITE, (1, 1, 0.01))
    kit.add(prism(4), WHITE, (0.05, 1, -0.5))  # a wall across the plate, towards the camera
    from_the_right = Light(np.array([1, 0, -1]), np.ones(3))
    pose = Pose(np.eye(3), np.array([0, 0, 3.5]))
    row = Tracer(kit.body(DEBRIS))(CAMERA, pose, (from_the_right, DARK)).light[..., 0]
    row = row[len(row) // 2]
    left, middle = len(row) * 3 // 8, len(row) * 5 // 8
    assert row[left] == 0 and row[2] > 0.5 and row[middle] > 0.5


@settings(max_examples=25)
@given(seeds, st.sampled_from([spacecraft, debris]))
def test_built_in_bodies_just_fit_the_unit_sphere(seed, make):
    radii = np.linalg.norm(make(np.random.default_rng(seed)).triangles, axis=2)
    assert radii.max() == pytest.approx(1, abs=1e-5)


def test_the_mix_has_small_targets_crowds_and_empty_frames(rng):
    drawn = [usual_sides(rng, Stage((640, 640)), index % 2) for index in range(3000)]
    assert 0.55 < np.mean(np.concatenate(drawn) < 32) < 0.67
    assert 0.04 < np.mean([not sides for sides in drawn]) < 0.1
    assert max(map(len, drawn)) >= 20
    crowded = [usual_sides(rng, Stage((640, 640), extra=40), False) for _ in range(200)]
    assert np.mean([*map(len, crowded)]) > 18 and [] in crowded


def test_hard_scenes_hold_one_body_that_is_often_barely_lit(rng):
    lit = []
    for frame, labels in (render_scene(rng, Stage((96, 96), hard=True)) for _ in range(30)):
        assert len(labels.xyxy) <= 1
        for x1, y1, x2, y2 in labels.xyxy.round().astype(int):
            lit.append((frame[y1:y2, x1:x2] > np.median(frame) + 15).mean())
    assert len(lit) > 24 and np.median(lit) < 0.2


def test_a_dataset_loads_keeps_to_its_sizes_and_does_not_depend_on_the_workers(tmp_path):
    options = "render", "--imgsz", "64x96", "--sizes", "6-14", "--val", 3, "--seed", 3
    assert "24 frames" in run(*options, "--count", 21, "--out", tmp_path / "a b").stderr
    assert run(*options, "--count", 4, "--out", tmp_path / "few").status == 0
    assert files_in(tmp_path / "few").items() <= files_in(tmp_path / "a b").items()
    dataset = load_dataset(tmp_path / "a b")
    assert (len(dataset.train), len(dataset.val)) == (21, 3)
    assert dataset.names == ("spacecraft", "debris")
    assert dataset.train[0].image.read_bytes() != dataset.val[0].image.read_bytes()
    boxes = np.concatenate([sample.labels.xyxy for sample in dataset.train])
    whole = boxes[((boxes > 1e-4) & (boxes < 1 - 1e-4)).all(1)] * (96, 64, 96, 64)
    sides = (whole[:, 2:] - whole[:, :2]).max(1)
    assert len(sides) > 10 and sides.min() > 5.9 and sides.max() < 14.1


@pytest.mark.parametrize("name", ["Probe.STL", "probe.obj", "probe.glb", "probe.ply"])
def test_meshes_of_each_format_keep_their_shape(name, tmp_path):
    trimesh.creation.box((4, 2, 1)).export(tmp_path / name, file_type=name[-3:].lower())
    lengths = np.ptp(load_spacecraft(tmp_path / name).triangles.reshape(-1, 3), axis=0)
    assert lengths / lengths[2] == pytest.approx([4, 2, 1])


def test_a_draco_mesh_with_textures_loads(shared):
    body = load_spacecraft(shared / "data/nasa/meshes/soho.glb")
    assert len(body.triangles) > 1000 and body.parts[0].finish.texture.std() > 0


def test_hard_scenes_take_many_small_bodies(rng):
    stage = Stage((96, 96), sides=(6, 12), extra=5, hard=True)
    boxes = np.concatenate([render_scene(rng, stage)[1].xyxy for _ in range(8)])
    assert len(boxes) > 8 and (boxes[:, 2:] - boxes[:, :2]).max() < 13


def test_the_users_backgrounds_are_used(tmp_path):
    cv2.imwrite(str(tmp_path / "red.PNG"), np.full((40, 50, 3), (0, 0, 2500), np.uint16))
    options = "--imgsz", 64, "--sizes", "4-6", "--count", 8, "--val", 0, "--backgrounds", tmp_path
    refused = run("render", *options, "--out", tmp_path / "out")
    assert "--bit-depth" in refused.error
    assert run("render", *options, "--bit-depth", 12, "--out", tmp_path / "out").status == 0
    colours = [cv2.imread(str(p)).mean((0, 1)) for p in tmp_path.glob("out/images/train/*")]
    assert 0 < sum(red > blue + 80 for blue, _, red in colours) < 8


@pytest.mark.parametrize("convergence", [0, 12])
def test_stereo_frames_triangulate_to_the_true_path(convergence, tmp_path):
    options = "--imgsz", "180x320", "--frames", 3, "--bodies", 1, "--convergence", convergence
    assert run("render", "--stereo", *options, "--diameter", 0.2, "--out", tmp_path).status == 0
    file = cv2.FileStorage(str(tmp_path / "cameras.yaml"), cv2.FILE_STORAGE_READ)
    m1, m2, rotation, shift = (file.getNode(name).mat() for name in ("M1", "M2", "R", "T"))
    assert np.linalg.norm(shift) == pytest.approx(0.5)
    truth = json.loads((tmp_path / "0000/truth.json").read_text())
    (body,) = truth["bodies"]
    assert truth["times"] == pytest.approx([0, 1 / 30, 2 / 30])
    centres = (np.reshape(body[eye], (3, 2, 2)).mean(1).T - 0.5 for eye in ("left", "right"))
    points = cv2.triangulatePoints(m1 @ np.eye(3, 4), m2 @ np.hstack([rotation, shift]), *centres)
    assert pytest.approx(np.array(body["positions"]), abs=0.015) == (points[:3] / points[3]).T
    for eye in ("left", "right"):
        first, last = (cv2.imread(str(tmp_path / f"0000/{eye}/00000{i}.png")) for i in (0, 2))
        moved, boxes = cv2.absdiff(first, last).max(2) > 20, np.array(body[eye])[::2]
        union = np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
        assert extent_of(moved) == pytest.approx(union, abs=4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--sizes", "16-4"), "give LEAST-MOST"),
        (("--sizes", "4-900"), "from 2 to 640"),
        (("--count", 0, "--val", 0), "nothing to render"),
        (("--meshes", "missing"), "not a folder with .glb"),
        (("--meshes", ".", "--imgsz", 64, "--count", 20, "--val", 0), "bad.glb: not a readable"),
        (("--stereo", "--fov", 5), "share no view"),
        (("--out", "."), "would be overwritten"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.glb").write_bytes(b"not a mesh")
    assert message in run("render", "--out", "out", *arguments).error
    assert [path.name for path in tmp_path.iterdir()] == ["bad.glb"]
