import asyncio
import ctypes.util
import os
import signal
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from orbitrt import RingWriter
from orbitrt.benchmarks.campaign.launching import wait_for
from orbitrt.benchmarks.campaign.trial import filming
from orbitrt.errors import SourceError
from orbitrt.service.config import Sources
from orbitrt.service.outputs.reading import read_results
from orbitrt.service.sources import capture, open_source
from orbitrt.service.sources.rig import Rig
from orbitrt.service.telemetry import Telemetry
from tests.service.conftest import png, until_event

needs_gstreamer = pytest.mark.skipif(
    not ctypes.util.find_library("gstapp-1.0"), reason="GStreamer is not installed"
)


def drive(script, *names, **settings):
    """Run `script(rig, sources, telemetry)` on an event loop."""

    async def main():
        telemetry, chosen = Telemetry(), Sources(**settings)
        sources = [open_source(str(name), chosen, telemetry) for name in names]
        with closing(sources[0]), closing(sources[-1]):
            await asyncio.wait_for(script(Rig(sources, 0.01, telemetry), sources, telemetry), 60)

    asyncio.run(main())


async def event(telemetry, containing):
    while not any(containing in f"{each.event}: {each.detail}" for each in telemetry.events):
        await asyncio.sleep(0.01)


def test_a_video_drops_nothing_even_when_the_worker_dies(launch, controls, frames, boxes, tmp_path):
    sent = [cv2.resize(each, (128, 96)) for each in frames * 5]
    video = cv2.VideoWriter(
        str(tmp_path / "pass.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 30, (128, 96)
    )
    for each in sent:
        video.write(each)
    video.release()
    (controls / "slow").write_text("0.02")
    service = launch(f'sources.open = ["{tmp_path}/pass.avi"]')
    os.kill(service.status()["worker"], signal.SIGKILL)
    until_event(service, "source_ended")
    service.__exit__()
    results = [record for record in read_results(service.state / "log") if "id" in record]
    assert [(r["frame"], r["detections"]) for r in results] == [*enumerate(map(boxes, sent))]


def test_a_ring_gives_its_newest_frame_and_is_reopened(launch, controls, frames, boxes, tmp_path):
    (controls / "slow").write_text("0.02")
    service = launch(f'sources.open = ["ring:{tmp_path}/ring"]')
    service.listen()
    for _ in range(2):
        mark = len(service.records)
        with filming(tmp_path / "ring", frames, 0.002):
            wait_for(lambda mark=mark: len(service.records) > mark + 12, "results")
        wait_for(lambda: service.status()["state"] == "degraded", "the outage to show")
    results = [record for record in service.records if "id" in record]
    assert all(each["detections"] == boxes(frames[each["frame"] % 6]) for each in results)
    assert (
        service.status()["dropped"]["busy"] > len(results)
        and len(service.events("source_back")) == 2
    )


def test_a_frame_that_is_old_or_repeated_is_never_given(frame, tmp_path):
    async def script(rig, _, telemetry):
        writer.write(frame, time.monotonic_ns() - 10**10)
        waiting = asyncio.create_task(rig.next())
        await event(telemetry, "from the monotonic clock")
        writer.write(frame)
        assert (await waiting)[0].frame == 2
        waiting = asyncio.create_task(rig.next())
        await event(telemetry, "it has stalled")
        assert not waiting.done()
        waiting.cancel()

    with RingWriter(tmp_path / "ring", frame.nbytes) as writer:
        drive(script, f"ring:{tmp_path}/ring", stall_seconds=0.5)


def test_live_frames_pair_by_time(frame, tmp_path):
    async def script(rig, _, telemetry):
        now = time.monotonic_ns()
        left.write(frame, now - 33 * 10**6)
        right.write(frame, now)
        waiting = asyncio.create_task(rig.next())
        while not telemetry.dropped["unpaired"]:
            await asyncio.sleep(0.01)
        left.write(frame, now + 10**6)
        assert [shot.frame for shot in await waiting] == [2, 1]

    with (
        RingWriter(tmp_path / "l", frame.nbytes) as left,
        RingWriter(tmp_path / "r", frame.nbytes) as right,
    ):
        drive(script, f"ring:{tmp_path}/l", f"ring:{tmp_path}/r", stall_seconds=30)


def test_folders_pair_by_number_past_missing_and_damaged_files(frames, tmp_path):
    async def script(rig, _, telemetry):
        for number in (1, 4):
            assert all(np.array_equal(s.place.pixels, frames[number]) for s in await rig.next())
        assert [each.event for each in telemetry.events] == ["bad_frame", "unpaired", "unpaired"]

    for side, numbers in (("left", (1, 3, 4)), ("right", (1, 2, 3, 4))):
        (tmp_path / side).mkdir()
        for number in numbers:
            (tmp_path / side / f"{side}_{number}.PNG").write_bytes(png(frames[number]))
    (tmp_path / "left/left_3.PNG").write_bytes(png(frames[3])[:200])
    drive(script, tmp_path / "left", tmp_path / "right")


def test_a_watched_folder_takes_each_file_once_and_survives_being_away(frames, tmp_path):
    folder, odd = tmp_path / "inbox", os.fsdecode(b"caf\xe9.png")

    async def script(rig, _, telemetry):
        (folder / "b.png").write_bytes(png(frames[0]))
        assert (await rig.next())[0].source.endswith("b.png")
        waiting = asyncio.create_task(rig.next())
        folder.rename(tmp_path / "away")
        await event(telemetry, "the folder has gone")
        (tmp_path / "away" / odd).write_bytes(png(frames[1]))
        (tmp_path / "away").rename(folder)
        assert (await waiting)[0].source.endswith(odd) and not telemetry.troubles

    folder.mkdir()
    drive(script, folder)


@needs_gstreamer
@pytest.mark.parametrize(
    ("form", "shape", "value"),
    [("BGR", (46, 62, 3), 255), ("I420", (46, 62, 4), 255), ("GRAY16_LE", (46, 62), 60395)],
)
def test_gstreamer_frames_keep_their_depth_and_lose_their_padding(form, shape, value):
    async def script(rig, *_):
        (shot,) = await rig.next()
        assert shot.place.shape == shape and shot.place.pixels.min() >= 0.99 * value
        assert shot.captured <= time.monotonic()

    caps = f"video/x-raw,format={form},width=62,height=46"
    drive(
        script, f"gst:videotestsrc is-live=true pattern=white ! {caps} ! appsink", stall_seconds=30
    )


@needs_gstreamer
def test_a_camera_that_changes_size_stalls_or_is_wrong_is_reported_and_reopened():
    def parts(width):
        return f"videotestsrc num-buffers=9 ! video/x-raw,format=BGR,width={width},height=48 ! c."

    async def script(rig, sources, telemetry):
        async def read():
            while True:
                widths.append((await rig.next())[0].place.shape[1])

        widths, reading = [], asyncio.create_task(read())
        await event(telemetry, "changed from 64x48")
        await event(telemetry, "source_back")
        os.kill(sources[0]._process.pid, signal.SIGSTOP)
        await event(telemetry, "it has stalled")
        widths.clear()
        while not widths:
            await asyncio.sleep(0.01)
        assert set(widths) == {64}
        reading.cancel()

    async def fails(rig, _, telemetry):
        waiting = asyncio.create_task(rig.next())
        await event(telemetry, 'no element "nvarguscamerasrc"')
        assert waiting.cancel()

    drive(script, f"gst:{parts(64)} {parts(80)} concat name=c", stall_seconds=0.5)
    drive(fails, "csi:0")


class StandInCamera:
    """A 12-bit V4L2 camera with padded rows, which has only the one size."""

    def __init__(self, *_):
        fourcc = int.from_bytes(b"Y12 ", "little")
        self.values = {cv2.CAP_PROP_FOURCC: fourcc, cv2.CAP_PROP_CONVERT_RGB: 1}
        self.values |= {cv2.CAP_PROP_FRAME_WIDTH: 6, cv2.CAP_PROP_FRAME_HEIGHT: 4}
        self.frames = [np.arange(32, dtype=np.uint16).view(np.uint8)[None]]
        self.isOpened, self.get = lambda: True, lambda key: self.values.get(key, 0)

    def set(self, key, value):
        if key == cv2.CAP_PROP_CONVERT_RGB:
            self.values[key] = value

    def read(self):
        assert not self.values[cv2.CAP_PROP_CONVERT_RGB]
        return (True, self.frames.pop()) if self.frames else (False, None)


def test_v4l2_gives_raw_counts_and_refuses_a_size_that_it_was_not_asked_for(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", StandInCamera)
    frames = capture.frames_of("/dev/video0", Sources(width=6, fourcc="Y12"))
    assert np.array_equal(next(frames)[0], np.arange(32).reshape(4, 8)[:, :6])
    with pytest.raises(SourceError, match="gave no frame"):
        next(frames)
    with pytest.raises(SourceError, match=r"sources\.width"):
        next(capture.frames_of("/dev/video0", Sources(width=640)))
