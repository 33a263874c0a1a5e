"""The HTTP routes, from sending a request to having its whole answer."""

from collections.abc import Iterator
from contextlib import closing
from statistics import median

import cv2

from orbitrt.benchmarks.campaign.launching import Launched, tensor_request
from orbitrt.benchmarks.survey.material import SIDES, Material
from orbitrt.benchmarks.survey.table import Row
from orbitrt.errors import OrbitrtError
from orbitrt.hardware.timer import time_calls

_READS = "/v2/health/ready", "/v2/models/detector", "/status", "/metrics", "/openapi.json", "/"


def measure(material: Material) -> Iterator[Row]:
    with (
        Launched(material.ours.model, material.folder) as service,
        closing(service.connect()) as line,
    ):

        def timed(
            path: str, body: bytes | None = None, headers: dict[str, str] | None = None
        ) -> float:
            def ask() -> None:
                status, answer = service.ask(path, body, headers, line)
                if status != 200:
                    raise OrbitrtError(f"{path} gave {status}: {answer.decode()}")

            return median(time_calls(ask, 20, 3))

        for side in SIDES:
            jpeg = cv2.imencode(".jpg", material.frame(side))[1].tobytes()
            yield Row("`POST /detect`, a JPEG", f"{side}²", side**2, timed("/detect", jpeg))
        for side in SIDES:
            ms = timed(*tensor_request(material.frame(side)))
            yield Row("`POST …/infer`, a tensor", f"{side}²", side**2, ms)
        for path in _READS:
            yield Row("`GET`", f"`{path}`", 0, timed(path))
