"""The manual's examples. Every command is parsed; those that take seconds are run too."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import cv2
import pytest
import typer

import orbitrt
from orbitrt import cli
from orbitrt.benchmarks.campaign.launching import Launched
from orbitrt.benchmarks.review.scenario import Scenario
from orbitrt.service.config import load_config
from tests.support.commands import run
from tests.tracking.test_tracks import film, small_rig

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "orbitrt/shipped/MODEL_CARD.md",
]
QUICK = {"build", "detect", "doctor", "eval", "results", "track"}
PLACEHOLDERS = {"BUNDLE": "build/int8", "SOURCE...": "frames", "DATA": "data.yaml", "DIR": "out"}


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def commands(program):
    """With every optional part, and the first of any choices."""
    text = "".join(blocks("sh")).replace("\\\n", "").replace("&&", "\n")
    lines = (shlex.split(re.sub(r"[\[\]]|\|\S+", "", line), True) for line in text.splitlines())
    return [words[1:] for words in lines if words and Path(words[0]).name == program]


@pytest.fixture
def checkout(bundle, data, rng, tmp_path, monkeypatch):
    """A folder that holds each file that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(bundle, "build/int8")
    Path("data.yaml").write_text(f"path: {data.parent}\n{data.read_text()}")
    for name, shift in (("frames", 0), ("left", 0), ("right", 20)):
        film(Path(name), rng, (96, 96), shift, count=3)
    video = cv2.VideoWriter("pass.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 10, (96, 96))
    video.write(cv2.imread(str(shutil.copy("frames/0.png", "frame.png"))))
    video.release()
    small_rig("stereo.yml")
    Path("pass.bin").touch()
    Path("build/int8-state/log").mkdir(parents=True)
    Path("build/int8-state/log/00000001.jsonl").write_text('{"format":1}\n')


@pytest.mark.parametrize("words", commands("orbitrt"), ids=" ".join)
def test_a_command_is_understood(words, request):
    name, *arguments = (PLACEHOLDERS.get(word, word) for word in words)
    typer.main.get_command(cli.app).commands[name].make_context(name, arguments[:])
    if name in QUICK and "tensorrt" not in arguments:
        request.getfixturevalue("checkout")
        finished = run(name, *arguments)
        assert finished.status == 0, finished.stderr


@pytest.mark.parametrize("words", commands("make"), ids=" ".join)
def test_a_make_target_and_its_variables_exist(words):
    known = (ROOT / "Makefile").read_text() + (ROOT / "weights.mk").read_text()
    assert all(word.partition("=")[0] in known for word in words)
    subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


def test_the_python_and_curl_examples_run(checkout, tmp_path):
    frame, reads = cv2.imread("frame.png"), iter([True, False])
    camera = SimpleNamespace(read=lambda _: [next(reads)], read_into=lambda pixels: pixels.fill(9))
    with Launched(Path("build/int8"), tmp_path) as service:

        def local(text):
            return text.replace(":8000", f":{service.port}").replace("/dev/shm", str(tmp_path))

        for block in blocks("python"):
            names = {"frame": frame, "capture": camera, "camera": camera, "bundle": "build/int8"}
            exec(local(block), names | {"Detector": orbitrt.Detector})
        for words in commands("curl") if shutil.which("curl") else ():
            answer = subprocess.check_output(["curl", "--noproxy", "*", "-s", *map(local, words)])
            assert b'"detections"' in answer


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_toml_example_loads(text, tmp_path):
    (path := tmp_path / "example.toml").write_text(text)
    assert Scenario.load(str(path)) if "krad" in text else load_config(path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings
        ]
