import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from orbitrt.errors import FrameError
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.frames import read_ahead, read_image, read_sources
from orbitrt.runtime.letterbox import Preprocessor
from orbitrt.runtime.network import Network


def write_video(path, frames, codec="MJPG", **options):
    size, fourcc = frames[0].shape[1::-1], cv2.VideoWriter_fourcc(*codec)
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, fourcc, 10, size, options.get("params", []))
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA"])
def test_one_scene_reads_the_same_in_every_mode(mode, channels, rng, tmp_path):
    grey = rng.integers(0, 256, (32, 32), np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / "scène 1.PNG")
    preprocess = Preprocessor(Network(32, 32, channels, 1), Camera())
    preprocess(read_image(tmp_path / "scène 1.PNG"))
    assert np.allclose(preprocess.tensor[0], grey / 255)


@pytest.mark.parametrize("suffix", [".png", ".tiff", ".pgm"])
def test_sixteen_bits_are_kept(suffix, rng, tmp_path):
    counts = rng.integers(0, 4096, (20, 30), np.uint16)
    cv2.imwrite(str(tmp_path / f"a{suffix}"), counts)
    assert np.array_equal(read_image(tmp_path / f"a{suffix}"), counts)


def test_exif_rotation_is_applied_by_every_way_in(tmp_path):
    image, path = Image.new("RGB", (100, 40)), tmp_path / "turned.jpg"
    image.paste((255, 255, 255), (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(path, exif=exif)
    for pixels in (read_image(path), *(f.pixels for f in read_sources([path, tmp_path]))):
        assert pixels.shape == (100, 40, 3) and pixels[5, 35].min() > 200


def test_every_page_of_a_tiff_stack_is_a_frame(tmp_path):
    cv2.imwritemulti(str(tmp_path / "a.tif"), [np.full((8, 8), n, np.uint16) for n in (5, 6, 700)])
    assert [(f.index, f.pixels[0, 0]) for f in read_sources([tmp_path])] == [
        (0, 5),
        (1, 6),
        (2, 700),
    ]


@pytest.mark.parametrize("side", [10_001, 60_000])
@pytest.mark.filterwarnings("ignore:Image size")
def test_an_oversized_image_is_refused_before_it_is_decoded(side, tmp_path, monkeypatch):
    content = bytearray(cv2.imencode(".png", np.zeros((1, 1), np.uint8))[1])
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    monkeypatch.delattr(cv2, "imdecode")
    with pytest.raises(FrameError, match=r"huge\.png: .*100 megapixels"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".webp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_truncated_image_is_named(suffix, kept, frames, tmp_path):
    content = cv2.imencode(suffix, frames[1])[1].tobytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(content[: int(kept * len(content))])
    with pytest.raises(FrameError, match=path.name):
        read_image(path)


def test_video_frames_are_numbered_and_a_cut_video_is_reported(frames, tmp_path):
    path = write_video(tmp_path / "pass.AVI", [frames[0]] * 12)
    assert [frame.index for frame in read_sources([path])] == list(range(12))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "of its 12 frames" in str(list(read_sources([path]))[-1])


@pytest.mark.parametrize(("name", "codec"), [("pass.mkv", "MJPG"), ("pass.ts", "mp4v")])
def test_a_video_that_states_only_its_duration_is_held_to_it(name, codec, frames, tmp_path):
    path = write_video(tmp_path / name, [frames[0]] * 120, codec)
    assert [frame.index for frame in read_sources([path])] == list(range(120))
    if name.endswith("mkv"):  # a transport stream has no header, so a cut one is just shorter
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert "of its 120 frames" in str(list(read_sources([path]))[-1])


def test_sixteen_bit_video_keeps_its_depth(rng, tmp_path):
    counts = rng.integers(0, 4096, (32, 48), np.uint16)
    params = [cv2.VIDEOWRITER_PROP_DEPTH, cv2.CV_16U, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
    (frame,) = read_sources([write_video(tmp_path / "deep.mkv", [counts], "FFV1", params=params)])
    assert np.array_equal(frame.pixels, counts)


def test_a_folder_with_a_link_to_itself_is_read_once(frames, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), frames[0])
    (tmp_path / "._a.png").write_bytes(b"macOS leaves these")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [frame.source.name for frame in read_sources([tmp_path])] == ["a.png"]


def test_reading_ahead_keeps_order_and_passes_errors_on():
    def items():
        yield from (0, None, 2)
        raise KeyError

    ahead = read_ahead(items())
    assert [next(ahead) for _ in range(3)] == [0, None, 2]
    with pytest.raises(KeyError):
        next(ahead)
