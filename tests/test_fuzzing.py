"""Good files with a few random edits: each parser must read them, or raise its own error.

ORBITRT_FUZZ sets how many files each gets.
"""

import binascii
import io
import json
import os
import random
import re
from contextlib import suppress
from pathlib import Path

import pytest

from orbitrt.benchmarks.review.scenario import Scenario
from orbitrt.data.dataset import load_dataset
from orbitrt.data.yolo import read_labels
from orbitrt.errors import OrbitrtError
from orbitrt.rendezvous.arm import Arm
from orbitrt.service.config import load_config
from orbitrt.service.http import inference
from orbitrt.service.memory import Memory
from orbitrt.service.outputs import packets
from orbitrt.service.outputs.reading import read_results
from orbitrt.service.ring import Reader, RingWriter
from orbitrt.service.telemetry import Telemetry
from orbitrt.tracking.calibration import load_rig
from orbitrt.tracking.recordings import read_times
from orbitrt.tracking.stereo import Stereo
from tests.service.test_outputs import answer, publish
from tests.tracking.rigs import SIZE, boxes, write_rig

ROOT = Path(__file__).parents[1]
COUNT = int(os.environ.get("ORBITRT_FUZZ", 150))
WORDS = b"0 -1 1e999 nan .nan 1e-320 99999999999999999999 null true"
WORDS += b' [] {} "" [[1]] "a" \0 \xff \xc3\xa9 , : \t'
SCRATCH = Memory.scratch("fuzz")


def edited(content, rng):
    parts = re.split(rb'([-\w.]+|"[^"]*")', content)
    for _ in range(rng.randint(1, 3)):
        at, word = rng.randrange(len(parts)), rng.choice(WORDS.split(b" "))
        flipped = bytes(byte ^ (rng.random() < 0.1) << rng.randrange(8) for byte in parts[at])
        nested = (
            rng.choice([b"[", b"{", b"<a>", b'{"a":']) * 100_000 if rng.random() < 0.1 else b"\r\n"
        )
        parts[at] = rng.choice([word, word, word, b"", flipped, rng.choice(parts), nested])
    return b"".join(parts)


def read_rig(path):
    Stereo(load_rig([path])).locate(*boxes([[0.1, 0, 2]]), SIZE)


def read_request(path):
    tensor = inference.parse(path.read_bytes()).inputs[0]
    inference.json_pixels(tensor, SCRATCH)


def read_packet(path):
    """With its checksum mended, or nothing would get past that."""
    body = path.read_bytes()
    list(packets.read_packets(io.BytesIO(body + binascii.crc_hqx(body, 0xFFFF).to_bytes(2, "big"))))


def read_ring(path):
    if shot := Reader("ring", os.open(path, os.O_RDWR)).take():
        shot.place.pixels.sum()


def read_data(path):
    dataset = load_dataset(path)
    for sample in dataset.val:
        sample.labels_for(96, 96, dataset.class_map(("a", "b"), agnostic=False))


def ring_bytes(folder):
    with RingWriter(folder / "live", 64) as ring:
        ring.write(answer().found.xyxy.view("u1"))
        return (folder / "live").read_bytes()


def rig_bytes(suffix):
    return lambda folder: write_rig(folder / f"good.{suffix}").read_bytes()


COCO = {
    "images": [{"id": 1, "file_name": "images/a.png"}],
    "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4], "iscrowd": 0}],
    "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
}
REQUEST = {"inputs": [{"name": "image", "shape": [2, 1], "datatype": "UINT8", "data": [[1], [2]]}]}
LOG = (
    '{"format":1}\n{"run":"a","id":2}\n' + '{"event":"suspect","run":"a","first":1,"last":3}\n' * 2
)
PARSERS = {
    "labels.txt": (read_labels, "0 0.5 0.5 0.1 0.2\n1 0.1 0.1 0.2 0.1 0.3 0.4\n"),
    "data.yaml": (read_data, "path: .\ntrain: [images]\nval: images\nnc: 2\nnames: {0: a, 1: b}\n"),
    "coco.json": (read_data, json.dumps(COCO)),
    "times.txt": (read_times, "0.1\n0.2\n"),
    "rig.yml": (read_rig, rig_bytes("yml")),
    "rig.xml": (read_rig, rig_bytes("xml")),
    "rig.json": (read_rig, rig_bytes("json")),
    "service.toml": (load_config, ROOT / "deploy/orbitrt.toml"),
    "arm.toml": (Arm.load, ROOT / "orbitrt/rendezvous/arm.toml"),
    "scenario.toml": (
        lambda path: Scenario.load(str(path)),
        ROOT / "orbitrt/benchmarks/review/scenarios/all-clocks.toml",
    ),
    "log.jsonl": (lambda path: list(read_results(path)), LOG),
    "request.json": (read_request, json.dumps(REQUEST)),
    "packet.bin": (
        read_packet,
        lambda _: next(
            packets.Packer(7).result(publish(Telemetry()), answer().found, on_gpu=False)
        )[:-2],
    ),
    "ring": (read_ring, ring_bytes),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_file_is_read_or_refused(name, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/a.png").touch()
    (tmp_path / "images/a.txt").write_text("1 0.5 0.5 0.1 0.1")
    (parse, good), path, refused = PARSERS[name], tmp_path / name, 0
    good = (
        good(tmp_path)
        if callable(good)
        else good.read_bytes()
        if isinstance(good, Path)
        else good.encode()
    )
    path.write_bytes(good)
    parse(path)
    for seed in range(COUNT):
        path.write_bytes(edited(good, random.Random(seed)))
        refused += 1
        with suppress(OrbitrtError, OSError):  # the command line gives either one line
            parse(path)
            refused -= 1
    assert refused or name in ("log.jsonl", "packet.bin")  # those report damage as an event
