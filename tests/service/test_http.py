import base64
import io
import json
import socket

import cv2
import numpy as np
import pytest
from openapi_spec_validator import validate
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from tritonclient import http as triton
from tritonclient.utils import InferenceServerException

from orbitrt.benchmarks.campaign.launching import tensor_request, wait_for
from tests.service.conftest import detect, png
from tests.support.commands import run

INFER = "/v2/models/detector/infer"


@pytest.fixture
def client(service):
    with triton.InferenceServerClient(f"127.0.0.1:{service.port}") as opened:
        yield opened


def test_detect_answers_as_the_command_does_with_a_line_for_each_page(
    service, bundle, frames, tmp_path
):
    cv2.imwritemulti(str(tmp_path / "stack.tif"), frames[:3])
    printed = map(json.loads, run("detect", bundle, tmp_path / "stack.tif").stdout.splitlines())
    status, body = service.ask("/detect", (tmp_path / "stack.tif").read_bytes())
    answers = [json.loads(line) for line in body.splitlines()]
    assert status == 200 and answers[0]["engine"].endswith("/int8-96x96/openvino")
    for answer, line in zip(answers, printed, strict=True):
        assert answer["detections"] and answer.items() >= (line | {"source": "http"}).items()
        assert 0 < answer["latency_ms"] <= answer["age_ms"]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("form", ["colour", "batch of one", "mono", "empty sky"])
def test_tritonclient_gets_the_detectors_boxes(client, boxes, frame, binary, form):
    frame = {"mono": frame[..., 0].copy(), "empty sky": np.full_like(frame, 20)}.get(form, frame)
    sent = frame[None] if form == "batch of one" else frame
    image = triton.InferInput("image", sent.shape, "UINT8")
    image.set_data_from_numpy(sent, binary_data=binary)
    outputs = [triton.InferRequestedOutput(n, binary) for n in ("classes", "xyxy", "scores")]
    result, expected = (
        client.infer("detector", [image], outputs=outputs, request_id="7"),
        boxes(frame),
    )
    assert result.get_response()["id"] == "7"
    corners = np.reshape([box["xyxy"] for box in expected], (-1, 4))
    assert result.as_numpy("xyxy") == pytest.approx(corners, abs=0.01)
    assert result.as_numpy("classes").tolist() == [box["class"] for box in expected]


def test_an_image_file_goes_as_bytes(service, client, boxes, frame):
    image = triton.InferInput("image", [1], "BYTES")
    image.set_data_from_numpy(np.array([png(frame)], object))
    assert len(client.infer("detector", [image]).as_numpy("scores")) == len(boxes(frame)) > 0
    text = base64.b64encode(png(frame)).decode()
    request = {"inputs": [{"name": "image", "shape": [1], "datatype": "BYTES", "data": [text]}]}
    answer = json.loads(service.ask(INFER, json.dumps(request).encode())[1])
    assert answer["outputs"][1]["shape"] == [len(boxes(frame))]


def test_tritonclient_reads_health_and_metadata(client):
    assert (
        client.is_server_live() and client.is_server_ready() and client.is_model_ready("detector")
    )
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("detector")["names"] == ["square", "disc"]
    with pytest.raises(InferenceServerException, match="the one model here is detector"):
        client.get_model_metadata("../../etc/passwd".replace("/", "_"))


def as_json(**changes):
    tensor = {"name": "image", "shape": [1, 2], "datatype": "UINT8", "data": [[1, 2]]}
    return INFER, json.dumps({"inputs": [tensor | changes]}).encode()


def float_tiff():
    Image.fromarray(np.zeros((8, 8), np.float32)).save(file := io.BytesIO(), "TIFF")
    return file.getvalue()


@pytest.mark.parametrize(
    ("asked", "status", "reason"),
    [
        (("/detect", b""), 400, "not a readable image"),
        (("/detect", b"/etc/passwd"), 400, "not a readable image"),
        (("/detect", float_tiff()), 400, "float32"),
        (("/detect", png(np.zeros((9, 9), np.uint16))), 400, "--bit-depth"),
        (("/detect?conf=0.9", b"x"), 400, "takes no parameters"),
        (("/detect", b"x", {"Content-Type": "multipart/form-data"}), 400, "--data-binary"),
        (("/detect", png(np.zeros((1001, 1000), np.uint8))), 413, "1 megapixels"),
        (("/detect", b"", {"Content-Length": "9999999999"}), 413, "2 MB"),
        (("/detect", [bytes(10**6)] * 3), 413, "2 MB"),
        (("/detect", b"x", {"Content-Encoding": "gzip"}), 415, "without compressing"),
        (tensor_request(np.zeros((1001, 1000), np.uint8)), 413, "1 megapixels"),
        (tensor_request(np.zeros((2, 8, 8, 3), np.uint8)), 400, "one frame"),
        (tensor_request(np.zeros((3, 8, 8), np.uint8)), 400, "height, width, channels"),
        (tensor_request(np.zeros((8, 8), np.float32)), 400, "datatype"),
        (as_json(parameters={"binary_data_size": 2}), 400, "0 came"),
        (as_json(parameters={"shared_memory_region": "x"}), 400, "shared_memory_region"),
        (as_json(data=[1, 256]), 400, "cannot hold"),
        (as_json(data=[1, 0.5]), 400, "whole numbers"),
        (as_json(data=[1]), 400, "needs 2 values"),
        ((INFER, b"\xff{"), 400, "not an inference request"),
        ((INFER, b"{}", {"Inference-Header-Content-Length": "-1"}), 400, "number of bytes"),
        (("/detect",), 405, "Not Allowed"),
        (("/status", None, {"Origin": "https://example.org"}), 403, "another origin"),
        (("/reload", b"", {"Origin": "null"}), 403, "another origin"),
        (("/reload", b"", {"Sec-Fetch-Site": "same-site"}), 403, "another origin"),
        (("/status", None, {"Host": "rebound.example.org"}), 403, "loopback"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause_and_spare_the_worker(service, asked, status, reason):
    worker, (given, body) = service.status()["worker"], service.ask(*asked)
    assert given == status and reason in json.loads(body)["error"], body
    assert service.status()["worker"] == worker


def test_a_full_queue_gets_503_until_there_is_room(service, frame):
    slow = [socket.create_connection(("127.0.0.1", service.port)) for _ in range(2)]
    for each in slow:
        each.sendall(b"POST /detect HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nabc")
    wait_for(lambda: service.ask("/detect", png(frame))[0] == 503, "a full queue")
    for each in slow:
        each.close()
    wait_for(lambda: service.ask("/detect", png(frame))[0] == 200, "room")
    assert "Traceback" not in service.printed


def test_metrics_and_openapi_are_well_formed(service, frame):
    count = detect(service, frame)["id"]
    families = text_string_to_metric_families(service.ask("/metrics")[1].decode())
    samples = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    assert (
        samples["orbitrt_latency_seconds_count",] == count and samples["orbitrt_state", "ok"] == 1
    )
    described = json.loads(service.ask("/openapi.json")[1])
    validate(described)
    assert {"/detect", INFER, "/stream"} <= set(described["paths"])


def test_with_a_token_only_probes_and_the_bare_page_are_open(launch, frame, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf0123456789abcdef\r\n")
    service = launch(f'http.token_file = "{tmp_path / "token"}"')
    paths = json.loads(
        service.ask("/openapi.json", None, {"Authorization": "Bearer 0123456789abcdef"})[1]
    )["paths"]
    service.headers = {"Authorization": "Bearer 0123456789abcdeg"}
    open_paths = {path for path in paths if service.ask(path)[0] != 401}
    assert open_paths == {"/", "/v2/health/live", "/v2/health/ready"}
    service.headers = {"Authorization": "Bearer 0123456789abcdef", "Host": "payload.example.org"}
    assert detect(service, frame)["detections"]
