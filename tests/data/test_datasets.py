import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt.data.dataset import load_dataset
from orbitrt.data.yolo import parse_row, read_labels
from orbitrt.errors import OrbitrtError

ROW, CORNERS = "1 0.5 0.5 0.2 0.4\n", [0.4, 0.3, 0.6, 0.7]
PNG = cv2.imencode(".png", np.zeros((10, 20), np.uint8))[1].tobytes()


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def split(images, labels):
    return {f"{images}/a.png": PNG, f"{images}/b.PNG": PNG, f"{labels}/a.txt": ROW}


ROBOFLOW = split("train/images", "train/labels") | split("valid/images", "valid/labels")
ULTRALYTICS = split("images/train", "labels/train") | split("images/val", "labels/val")


@pytest.mark.parametrize(
    ("files", "config"),
    [
        (ROBOFLOW, "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['a', 'b']"),
        (ROBOFLOW, "train: mon jeu/train/images\nval: ../valid/images\ntest: ../test/images"),
        (ROBOFLOW, "\ufeffTrain: .\\train\\images\r\nVal:\t./valid/images\r\ntest:\r\n"),
        (ULTRALYTICS, "path: .\ntrain: images/train\nval: [images/val]\nnames:\n  0: a\n  1: b"),
        (ULTRALYTICS, "path: /gone/from/here\ntrain: images/train\nval: images/val"),
        (
            ULTRALYTICS | {"v.txt": "./images/val/a.png\r\n\r\n./images/val/b.PNG"},
            "train: images/train\nval: v.txt",
        ),
        (ROBOFLOW, None),
        (ULTRALYTICS, None),
    ],
)
def test_yolo_layouts_resolve_from_any_directory(files, config, tmp_path):
    root = write(tmp_path / "mon jeu", files | ({"data.yaml": config} if config else {}))
    for dataset in map(load_dataset, {root, root / "data.yaml" if config else root}):
        for samples, word in ((dataset.train, "train"), (dataset.val, "val")):
            labelled, empty = samples
            assert word in str(labelled.image.relative_to(root)) and labelled.image.exists()
            assert labelled.labels.xyxy[0] == pytest.approx(CORNERS) and not len(empty.labels.xyxy)


def test_class_names_stay_text(tmp_path):
    write(
        tmp_path, ROBOFLOW | {"data.yaml": 'val: valid/images\nnames: [no, 007, "débris d\'étage"]'}
    )
    assert load_dataset(tmp_path).names == ("no", "007", "débris d'étage")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "dataset is empty"),
        ({"data.yaml": "val: ../valid/images"}, r"tried .*/valid/images, .*/\.\./valid/images"),
        ({"data.yaml": "val: [unclosed"}, "not valid YAML"),
        ({"data.yaml": "names: [a]"}, "no `train` or `val`"),
        ({"data.yaml": "val: v".encode("utf-16")}, "not UTF-8"),
        (ROBOFLOW | {"data.yaml": "val: valid/images\nnames: [a]"}, r"a\.txt:1: .*class is 1"),
        (ROBOFLOW | {"data.yaml": "val: valid/images\nnc: 3\nnames: [a, b]"}, "`nc` is 3"),
        ({"annotations.json": '{"images": 3}'}, "not a COCO detection file"),
    ],
)
def test_a_bad_dataset_names_its_file_and_the_cause(files, message, tmp_path):
    with pytest.raises(OrbitrtError, match=f"{tmp_path}.*{message}"):
        load_dataset(write(tmp_path, files))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff1\t0.5\t0.5\t0.2\t0.4\r\n\r\n",
        "  1.0  5e-1 .5 0.2 0.4  ",
        "1,0.5,0.5,0.2,0.4\r,,,,\r",
        "1;0,5;0,5;0,2;0,4",
        "1 0,5 0,5 0,2 0,4",
        "# class x y w h\n" + ROW + ROW,
        "1 0.4 0.3 0.6 0.3 0.6 0.7 0.4 0.7",
    ],
)
def test_label_rows_as_people_save_them(text, tmp_path):
    labels = read_labels(write(tmp_path, {"a.txt": text}) / "a.txt")
    assert labels.classes.tolist() == [1] and labels.xyxy[0] == pytest.approx(CORNERS)


def test_box_and_polygon_rows_in_one_file_are_each_read_on_their_own(tmp_path):
    write(tmp_path, {"a.txt": ROW + "0 0.1 0.1 0.3 0.1 0.3 0.2 0.1 0.2"})
    assert read_labels(tmp_path / "a.txt").xyxy.ravel() == pytest.approx(
        [*CORNERS, 0.1, 0.1, 0.3, 0.2]
    )


@pytest.mark.parametrize(
    "row",
    ["0 320 240 50 50", "0 .5 .5 .1", "0 .5 .5 .1 .1 .9", "cat .5 .5 .1 .1", "0 nan .5 .1 .1"],
)
def test_a_bad_row_is_named_by_file_and_line(row, tmp_path):
    with pytest.raises(OrbitrtError, match=r"a\.txt:2: bad label row"):
        read_labels(write(tmp_path, {"a.txt": ROW + row}) / "a.txt")


@given(st.text("0123456789.,;- \te", max_size=30) | st.text(max_size=10))
def test_any_row_is_a_box_in_the_image_or_a_value_error(line):
    try:
        x1, y1, x2, y2, index, _ = parse_row(line)
    except ValueError:
        return
    assert 0 <= x1 <= x2 <= 1 and 0 <= y1 <= y2 <= 1 and index == int(index) >= 0


def coco(*names):
    categories = [
        {"id": 7 * at, "name": name, "supercategory": "all"} for at, name in enumerate(names, 1)
    ]
    return json.dumps(
        {
            "images": [{"id": 5, "file_name": "a.png"}, {"id": 6, "file_name": "b.png"}],
            "annotations": [
                {"image_id": 5, "category_id": 14, "bbox": [1, 2, 3, 4]},
                {"image_id": "5", "category_id": 7, "bbox": [0, 0, 9, 9], "iscrowd": 1.0},
            ],
            "categories": [{"id": 0, "name": "all", "supercategory": "none"}, *categories],
        }
    )


@pytest.mark.parametrize(
    ("annotations", "images"),
    [("annotations/instances_{}2017.json", "{}2017"), ("{}/_annotations.coco.json", "{}")],
)
def test_coco_layouts(annotations, images, tmp_path):
    for part in ("train", "val"):
        pictures = {f"{images.format(part)}/{name}.png": PNG for name in "ab"}
        write(tmp_path, pictures | {annotations.format(part): coco("Disc", "square")})
    for path in (tmp_path, tmp_path / annotations.format("val")):
        dataset = load_dataset(path)
        first, second = dataset.val
        assert dataset.names == ("Disc", "square") and first.image.parent.name.startswith("val")
        assert first.labels.xyxy[0].tolist() == [1, 2, 4, 6] and not len(second.labels.xyxy)
        assert first.labels.classes.tolist() == [1, 0] and first.labels.ignored.tolist() == [0, 1]
    assert load_dataset(tmp_path).train[0].image.parent.name.startswith("train")


def test_classes_match_by_name_or_are_an_error(tmp_path):
    write(tmp_path, {"a.png": PNG, "set.json": coco("Disc", "square")})
    dataset = load_dataset(tmp_path / "set.json")
    assert dataset.class_map(["square", "disc"], agnostic=False).tolist() == [1, 0]
    assert dataset.class_map(["anything"], agnostic=False) is None
    assert dataset.class_map(["x", "y"], agnostic=True) is None
    with pytest.raises(OrbitrtError, match="--agnostic"):
        dataset.class_map(["x", "y"], agnostic=False)


@pytest.mark.parametrize("config", [None, "train: images\nval: images"])
def test_calibration_and_validation_never_share_an_image(config, tmp_path):
    files = {f"images/{n}.png": PNG for n in range(9)} | ({"data.yaml": config} if config else {})
    dataset = load_dataset(write(tmp_path, files)).held_apart()
    images = [sample.image for sample in (*dataset.train, *dataset.val)]
    assert not dataset.labelled and len(dataset.val) == 4 and len(set(images)) == len(images) == 9
