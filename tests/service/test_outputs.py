import asyncio
import io
import json
import socket
import time
from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from spacepackets.ccsds.spacepacket import SpacePacketHeader

from orbitrt import Detections, OrbitrtError
from orbitrt.benchmarks.campaign.launching import wait_for
from orbitrt.runtime.camera import Camera
from orbitrt.service.memory import Memory, Shot
from orbitrt.service.messages import Answer, Ready
from orbitrt.service.outputs import packets
from orbitrt.service.outputs.logbook import Logbook
from orbitrt.service.outputs.pictures import Crops, Snapshot
from orbitrt.service.outputs.reading import read_results
from orbitrt.service.outputs.stream import Stream
from orbitrt.service.telemetry import Telemetry
from tests.service.conftest import detect
from tests.support.commands import run

SKY = Memory.scratch("sky").holding(
    np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
)


def answer(count=1, score=0.5):
    corners = np.float32([[8, 8, 30, 30]]) + np.arange(count, dtype=np.float32)[:, None] / 8
    found = Detections(corners, np.full(count, score, np.float32), np.ones(count, np.int32))
    return Answer(
        found, 0.01, "0123456789ab/int8-64x96/openvino", False, Ready([], 1, ("a", "b"), Camera())
    )


def publish(telemetry, count=1, score=0.5):
    return telemetry.result(Shot("sky", 5, time.monotonic(), SKY), answer(count, score))


def write_log(folder, most_bytes, script):
    async def main():
        logbook = Logbook(folder, most_bytes, telemetry := Telemetry())
        script(telemetry)
        logbook.close()
        await logbook.keep_writing()
        return telemetry

    return asyncio.run(main())


def test_the_log_keeps_its_newest_results_under_its_cap(tmp_path):
    write_log(tmp_path, 50_000, lambda telemetry: [publish(telemetry) for _ in range(1000)])
    ids = [record["id"] for record in read_results(tmp_path)]
    assert 40_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 50_000
    assert ids == list(range(ids[0], 1001))


def test_a_line_torn_by_a_power_cut_costs_only_itself(tmp_path):
    for _ in range(2):
        write_log(tmp_path, 10**6, lambda telemetry: [publish(telemetry) for _ in range(3)])
        last = max(tmp_path.iterdir())
        last.write_bytes(last.read_bytes()[:-20] + bytes(50))
    records = [record.get("id") or record["event"] for record in read_results(tmp_path)]
    assert records == [1, 2, "damaged"] * 2


def test_a_log_that_cannot_be_written_is_a_trouble_and_a_slow_one_keeps_events(tmp_path):
    def flood(telemetry):
        for _ in range(150):
            publish(telemetry, 1000)
        telemetry.suspect(2, "why")

    (tmp_path / "file").touch()
    assert "log" in write_log(tmp_path / "file/log", 10**6, publish).troubles
    assert write_log(tmp_path / "log", 10**8, flood).dropped["log"]
    first, second, *_, last = read_results(tmp_path / "log")
    assert "suspect" not in first and second["suspect"] and last["last"] == 150


def test_a_slow_listener_is_told_what_it_missed():
    async def main():
        listener = Stream(telemetry := Telemetry()).listen()
        await anext(listener)
        for _ in range(40):
            publish(telemetry, 1000)
        return [json.loads(line[6:]) for line in (await anext(listener)).split(b"\n\n")[:-1]]

    skipped, *kept = asyncio.run(main())
    assert f"{40 - len(kept)} lines" in skipped["detail"] and kept[-1]["id"] == 40


@given(st.integers(0, 300), st.floats(0, 1, width=32))
def test_packets_carry_every_box_and_fit_a_datagram(count, score):
    result = publish(Telemetry(), count, score)
    sent = list(packets.Packer(7).result(result, answer(count, score).found, on_gpu=True))
    decoded = list(packets.read_packets(io.BytesIO(b"".join(sent))))
    boxes = [box for each in decoded for box in each["detections"]]
    assert [box["xyxy"] for box in boxes] == [box["xyxy"] for box in result.detections]
    assert all(box["score"] == pytest.approx(score, abs=1e-4) for box in boxes)
    assert decoded[-1].items() >= {"run": result.run, "input": [64, 96], "boxes": count}.items()
    assert max(map(len, sent)) <= 1472 and SpacePacketHeader.unpack(sent[0]).apid == 7


@given(st.integers(0, 10**6), st.integers(1, 255))
def test_a_damaged_or_cut_packet_is_refused(place, change):
    (packet,) = packets.Packer(7).result(publish(Telemetry()), answer().found, on_gpu=False)
    damaged, place = bytearray(packet), place % len(packet)
    damaged[place] ^= change
    for each in (bytes(damaged), packet[:place]):
        with pytest.raises(OrbitrtError):
            packets.decode(each)


def test_crops_keep_the_best_within_the_budget_and_leave_other_files(tmp_path):
    def keep(*scores):
        crops._count()
        for score in scores:
            crops._keep(Snapshot(publish(telemetry, 1, score), answer(1, score), SKY.pixels))
        return sorted(path.name[:5] for path in tmp_path.iterdir())

    (tmp_path / "notes.jpg").write_text("mine")
    crops = Crops(tmp_path, 10**6, telemetry := Telemetry())
    keep(0.5)
    (first,) = tmp_path.glob("0*")
    assert cv2.imread(str(first)).shape == (38, 38, 3)
    crops = Crops(tmp_path, 3 * first.stat().st_size, telemetry)
    assert keep(0.3, 0.9, 0.7, 0.4) == ["05000", "07000", "09000", "notes"]
    first.unlink()
    assert keep(0.26)[0] == "02600"


def test_the_service_sends_packets_and_keeps_crops(launch, frame, tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as ground:
        ground.bind(("127.0.0.1", 0))
        ground.settimeout(30)
        service = launch(f'outputs = {{udp = "127.0.0.1:{ground.getsockname()[1]}", crops_mb = 1}}')
        sent = detect(service, frame)
        (tmp_path / "pass.bin").write_bytes(b"".join(ground.recv(2000) for _ in range(3)))
    records = [
        json.loads(line) for line in run("results", tmp_path / "pass.bin").stdout.splitlines()
    ]
    assert [record.get("event") for record in records] == ["started", "serving", None]
    assert all(b["count"] == a["count"] + 1 for a, b in pairwise(records))
    assert all(records[2][key] == sent[key] for key in ("id", "run", "captured"))
    assert [box["xyxy"] for box in records[2]["detections"]] == [
        b["xyxy"] for b in sent["detections"]
    ]
    wait_for(lambda: len([*service.state.glob("crops/*.jpg")]) == len(sent["detections"]), "crops")
