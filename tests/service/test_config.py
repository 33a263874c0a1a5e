import re
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from orbitrt.benchmarks.campaign.faults import spoil_golden_outputs
from orbitrt.service.config import Config, load_config
from tests.support.commands import run

EXAMPLE = Path(__file__).parents[2] / "deploy/orbitrt.toml"


def test_the_example_has_every_setting_and_the_defaults(tmp_path):
    assert load_config(EXAMPLE) == Config()
    whole = re.sub(r"^# (\w+ = )", r"\1", EXAMPLE.read_text(), flags=re.MULTILINE)
    (tmp_path / "all.toml").write_bytes(b"\xef\xbb\xbf" + whole.replace("\n", "\r\n").encode())
    loaded = load_config(tmp_path / "all.toml", {"http.port": 9, "http.host": None})
    assert b"null" not in msgspec.json.encode(loaded) and loaded.http.port == 9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[http]\nprot = 1", "unknown field `prot` - at `http`"),
        ("[htpp]", "unknown field `htpp`"),
        ("http.port = '80'", "Expected `int`"),
        ("deadline.ms = nan", "deadline.ms"),
        ("[http", "service.toml"),
        ("http.host = '0.0.0.0'", "needs a token"),
        ("http.host = ''", "needs a token"),
        ("detection.conf = 25", "conf is 25"),
        ("detection.variant = 'int4'", "no variant"),
        ("detection.backend = 'tpu'", "unknown backend"),
        ("sources.open = ['rtsp://camera.invalid/x']", "does not exist"),
        ("sources.open = ['ring:a', 'ring:a']", "two different"),
        ("tracking.on = true", "each frame's time"),
        ("outputs.udp = '127.0.0.1:99999'", "1 to 65535"),
    ],
)
def test_mistakes_end_in_one_line(bundle, settings, message, tmp_path, monkeypatch):
    monkeypatch.delenv("ORBITRT_TOKEN", raising=False)
    (tmp_path / "service.toml").write_text(settings)
    options = "--config", tmp_path / "service.toml", "--state", tmp_path / "state", "--port", 0
    assert message in run("serve", bundle, *options).error


def test_what_is_taken_or_missing_is_named(service, bundle, tmp_path):
    assert "another service" in run("serve", bundle, "--state", service.state, "--port", 0).error
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = "--state", tmp_path / "state", "--port", taken.getsockname()[1]
        assert "another --port" in run("serve", bundle, *options).error
    assert "not a bundle" in run("serve", tmp_path / "typo").error and not [*tmp_path.iterdir()]


def test_a_first_bundle_that_fails_its_golden_frames_is_an_error(own_bundle):
    spoil_golden_outputs(own_bundle)
    command = sys.executable, "-m", "orbitrt", "serve", own_bundle, "--port", "0"
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1 and "cannot be served" in ended.stderr.splitlines()[-1]
