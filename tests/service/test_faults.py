import json
import os
import random
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

from orbitrt.benchmarks.campaign.faults import flip_a_bit, spoil_golden_outputs
from orbitrt.benchmarks.campaign.launching import wait_for
from orbitrt.benchmarks.campaign.trial import repeating
from orbitrt.runtime.bundle import Bundle
from tests.service.conftest import detect, png, until_event
from tests.support.boards import clock_files, read_numbers, write_files
from tests.support.commands import run


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


def test_a_request_outlives_a_crash_a_hang_and_damage_to_any_file(launch, frame, boxes):
    service, rng = launch(), random.Random(0)
    (kept,) = service.state.glob("bundles/*/a")
    for fault, sign in ((signal.SIGKILL, "worker_failed"), (signal.SIGSTOP, "worker_hung")):
        files = {path: path.read_bytes() for path in kept.rglob("*") if path.is_file()}
        for path in files:
            flip_a_bit(path, rng) if fault == signal.SIGKILL else path.unlink()
        os.kill(worker := service.status()["worker"], fault)
        assert detect(service, frame)["detections"] == boxes(frame)
        assert until_event(service, sign) and not is_running(worker)
        assert all(path.read_bytes() == content for path, content in files.items())
    worker = service.status()["worker"]
    service.process.kill()
    wait_for(lambda: not is_running(worker), "the worker to follow its service")


def test_a_worker_that_turns_slow_is_given_longer_and_lives(launch, controls, frame):
    service = launch("http.wait_seconds = 60")
    (controls / "slow").write_text("0.55")
    detect(service, frame)
    worker = service.status()["worker"]
    assert detect(service, frame)["latency_ms"] > 550 and service.status()["worker"] == worker


def test_a_frame_that_kills_two_workers_is_refused_and_the_next_is_answered(
    launch, controls, frame
):
    (controls / "poison").touch()
    service = launch("http.wait_seconds = 60")
    status, body = service.ask("/detect", png(np.full((96, 96, 3), 255, np.uint8)))
    assert status == 503 and b"two workers failed" in body and detect(service, frame)["detections"]


def test_the_least_drift_is_caught_and_the_results_since_are_suspect(launch, controls, frame):
    service = launch("checks.golden_share = 0.5")
    sound = detect(service, frame)["id"]
    checks = service.metric("orbitrt_golden_checks_total")
    wait_for(lambda: service.metric("orbitrt_golden_checks_total") > checks + 25, "two rounds")
    with repeating(lambda: detect(service, frame), threads=2):
        wait_for(lambda: service.status()["results"] > sound + 3, "results")
        (controls / "flip").touch()
        suspect = until_event(service, "suspect", "golden frame")
    after = detect(service, frame)["id"]
    service.__exit__()
    records = map(json.loads, run("results", service.state / "log").stdout.splitlines())
    marked = {record["id"] for record in records if record.get("suspect")}
    assert marked == set(range(suspect["first"], suspect["last"] + 1))
    assert sound < min(marked) <= max(marked) < after


def test_the_cpu_serves_while_the_gpu_builds_and_while_it_is_dead(launch, controls, frame, boxes):
    def backend():
        answer = detect(service, frame)
        assert answer["detections"] == boxes(frame)
        return answer["engine"].split("/")[-1]

    for control in ("has-gpu", "build-is-slow"):
        (controls / control).touch()
    service = launch("checks.retry_gpu_seconds = 0.1\nhttp.wait_seconds = 60")
    assert backend() == "openvino" and "being built" in service.status()["troubles"][0]
    (controls / "build-is-slow").unlink()
    wait_for(lambda: backend() == "tensorrt", "the GPU")
    assert service.status()["state"] == "ok"
    wait_for(lambda: len([*service.state.glob("bundles/*/*/engines/*.tensorrt")]) == 2, "a copy")

    (controls / "gpu-is-dead").touch()
    assert backend() == "openvino" and "CUDA_ERROR" in service.status()["troubles"][0]
    assert json.loads(service.ask("/v2/health/ready")[1])["state"] == "degraded"
    (controls / "gpu-is-dead").unlink()
    wait_for(lambda: backend() == "tensorrt", "the GPU's return")


def test_bundles_swap_with_no_gap_and_a_bad_one_never_serves(launch, own_bundle, frame):
    service, names = launch(bundle=own_bundle), []
    with repeating(lambda: names.append(detect(service, frame)["detections"][0]["name"]), 0.02):
        wait_for(lambda: names, "a result")
        manifest = msgspec.structs.replace(Bundle.open(own_bundle).manifest, names=("new", "new"))
        Bundle.write(own_bundle, manifest, {})
        wait_for(lambda: names[-1] == "new", "the swap")
        engine = service.status()["engine"]
        spoil_golden_outputs(own_bundle)
        until_event(service, "swap_refused", "golden frames")
    assert set(names[names.index("new") :]) == {"new"}
    assert service.status().items() >= {"state": "degraded", "engine": engine}.items()
    assert not service.metric('orbitrt_events_total{event="worker_failed"}')

    for damage in (lambda: None, lambda: shutil.rmtree(own_bundle)):
        service.__exit__()
        damage()
        service = launch(bundle=own_bundle)
        assert service.status()["engine"] == engine and until_event(service, "rolled_back")
    assert service.ask("/reload", b"")[0] == 200 and until_event(
        service, "swap_refused", "not a bundle"
    )


def test_sigterm_answers_what_is_in_hand_and_restores_the_clocks(
    launch, controls, frame, monkeypatch
):
    clocks = clock_files()
    write_files(controls, clocks)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, ThreadPoolExecutor() as pool:
        manager.bind("")
        manager.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + manager.getsockname()[1:].decode())
        service = launch("deadline.hold_clocks = true")
        assert [manager.recv(99), manager.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        assert read_numbers(controls, clocks) == clock_files(floor=1020)
        service.listen()
        (controls / "slow").write_text("0.3")
        answers = [pool.submit(detect, service, frame) for _ in range(3)]
        wait_for(lambda: service.records, "the first answer")
        service.process.terminate()
        assert sorted(answer.result()["id"] for answer in answers) == [1, 2, 3]
        assert service.process.wait(30) == 0 and b"STOPPING=1" in iter(
            lambda: manager.recv(99), b""
        )
    assert read_numbers(controls, clocks) == clocks
    last = run("results", service.state / "log").stdout.splitlines()[-1]
    assert "after 3 results" in last and "Traceback" not in service.printed


def test_a_smaller_variant_is_scored_and_still_finds_things(laddered):
    names = [variant.name for variant in laddered.manifest.variants]
    assert names == ["int8-96x96", "fp16-96x96", "fp32-96x96", "int8-64x64"]
    assert laddered.variant("int8").name == names[0]
    assert laddered.variant(names[-1]).accuracy["engine"]["map50"] > 50
    assert (
        run("build", laddered.folder, "--variant", names[-1], "--backend", "onnxruntime").status
        == 0
    )


def test_the_governor_steps_down_for_a_deadline_or_for_heat(launch, laddered, controls, frame):
    (controls / "slow").write_text("0.05")
    service = launch("deadline.ms = 50", laddered.folder)
    answers = [detect(service, frame) for _ in range(3)]
    assert [answer["engine"].split("/")[1] for answer in answers] == ["int8-96x96"] * 2 + [
        "int8-64x64"
    ]
    assert answers[0]["late"]
    service.__exit__()
    write_files(controls, {"sys/class/thermal/thermal_zone0/temp": 95000})
    service = launch("deadline.ms = 5000", laddered.folder)
    assert "int8-64x64" in until_event(service, "governor", "95 C")["detail"]
