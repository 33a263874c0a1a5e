import os
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orbitrt import OrbitrtError, RingWriter
from orbitrt.errors import SourceError
from orbitrt.service.ring import Reader


def reader_of(path):
    return Reader("ring", os.open(path, os.O_RDWR))


def test_the_file_is_laid_out_as_the_docs_say(tmp_path, rng):
    frame = rng.integers(0, 4096, (30, 70), np.uint16)
    with RingWriter(tmp_path / "ring", 5000, slots=3) as writer:
        writer.write(frame, captured_ns=123)
        content = (tmp_path / "ring").read_bytes()
    assert struct.unpack_from("<8sQQ", content) == (b"ORBRING1", 3, 8192)
    assert struct.unpack_from("<QQIIIIQ", content, 64) == (1, 123, 30, 70, 1, 2, 0)
    assert content[4096:][: frame.nbytes] == frame.tobytes() and len(content) == 4096 + 3 * 8192
    assert not [*tmp_path.iterdir()]


def test_a_held_frame_is_kept_and_an_overwritten_one_is_known(tmp_path):
    with RingWriter(tmp_path / "ring", 48) as writer:
        reader = reader_of(tmp_path / "ring")
        assert reader.take() is None

        def write(values):
            for value in values:
                writer.write(np.full((4, 4, 3), value, np.uint8))

        write(range(1, 8))
        shot = reader.take()
        assert shot.frame == 7 and reader.take() is None
        write(range(8, 100))
        assert shot.is_intact() and (shot.place.pixels == 7).all()
        reader.let_go()
        with pytest.raises(ZeroDivisionError), writer.slot((4, 4, 3)):
            assert not shot.is_intact()
            raise ZeroDivisionError
        assert reader.take().frame == 99


@given(st.integers(0, 64 * 4 - 1), st.integers(0, 7))
def test_no_flipped_bit_in_the_header_crashes_the_reader(tmp_path_factory, byte, bit):
    path = tmp_path_factory.mktemp("ring") / "ring"
    with RingWriter(path, 48, slots=3) as writer:
        writer.write(np.ones((4, 4, 3), np.uint8))
        writer._memory[byte] ^= 1 << bit
        try:
            shot = reader_of(path).take()
        except SourceError as error:
            assert "damaged" in str(error) or "does not fit" in str(error)
        else:
            assert shot is None or 0 <= shot.place.pixels.sum() <= 48 * 257


def test_mistakes_are_refused(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(OrbitrtError, match="would be lost"):
        RingWriter(tmp_path / "notes", 100)
    with RingWriter(tmp_path / "ring", 100) as writer:
        for frame, message in (
            (np.zeros((99, 99), np.uint8), "over a slot"),
            (np.zeros((2, 2)), "float64"),
        ):
            with pytest.raises(OrbitrtError, match=message):
                writer.write(frame)
