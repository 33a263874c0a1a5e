"""Each route. None takes a path, a name or anything else that could choose a file."""

import asyncio
import base64
import hashlib
import re
import time
from pathlib import Path
from typing import get_args

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

import orbitrt
from orbitrt.errors import FrameError, TooLargeError, UnavailableError
from orbitrt.service.config import Config
from orbitrt.service.http import inference
from orbitrt.service.http.openapi import Endpoint, describe
from orbitrt.service.http.uploads import Uploads
from orbitrt.service.memory import Memory, Place
from orbitrt.service.outputs.pictures import Snapshots, as_picture
from orbitrt.service.outputs.stream import Stream
from orbitrt.service.records import Result, as_line
from orbitrt.service.status import State, Status, Vitals, status_of
from orbitrt.service.supervisor import Supervisor
from orbitrt.service.telemetry import Telemetry

_STATUSES: dict[type, int] = {TooLargeError: 413, FrameError: 400, UnavailableError: 503}
# A browser that is too old to say where a request came from still obeys these.
_PRIVATE = {
    "cache-control": "no-store",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_PICTURE_SECONDS, _ALIGNMENT = 2, 64


class Picture(msgspec.Struct):
    """A frame, made small, with its own size and its own result."""

    jpeg: bytes
    height: int
    width: int
    result: Result


def _json(value: object, status: int = 200) -> Response:
    return Response(as_line(value), status, _PRIVATE, "application/json")


def _page() -> Response:
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    script, style = (
        base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for tag in ("script", "style")
        for text in re.findall(f"<{tag}>(.*)</{tag}>", page, re.DOTALL)
    )
    policy = (
        f"default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; "
        "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    )
    return Response(page, 200, _PRIVATE | {"content-security-policy": policy}, "text/html")


class Routes:
    def __init__(
        self,
        config: Config,
        supervisor: Supervisor,
        telemetry: Telemetry,
        vitals: Vitals,
        swap: asyncio.Event,
    ) -> None:
        self._supervisor, self._telemetry, self._vitals, self._swap = (
            supervisor,
            telemetry,
            vitals,
            swap,
        )
        self._name, self._uploads = config.http.model_name, Uploads(config, supervisor, telemetry)
        self._stream, self._snapshots = Stream(telemetry), Snapshots(telemetry)
        self._picture: asyncio.Task[Response] | None = None
        model = f"/v2/models/{self._name}"
        self._endpoints = [
            Endpoint("POST", f"{model}/infer", self.infer, takes=inference.InferenceRequest),
            Endpoint("POST", "/detect", self.detect, Result, "application/octet-stream"),
            Endpoint("GET", model, self.model),
            Endpoint("GET", f"{model}/ready", self.ready),
            Endpoint("GET", "/v2", self.server),
            Endpoint("GET", "/v2/health/live", self.live),
            Endpoint("GET", "/v2/health/ready", self.ready),
            Endpoint("GET", "/status", self.status, Status),
            Endpoint("GET", "/metrics", self.metrics, "text/plain"),
            Endpoint("GET", "/stream", self.stream, "text/event-stream"),
            Endpoint("GET", "/picture", self.picture, Picture),
            Endpoint("POST", "/reload", self.reload),
            Endpoint("GET", "/openapi.json", self.openapi),
            Endpoint("GET", "/", self.page, "text/html"),
        ]
        self.app = Starlette(
            routes=[Route(e.path, e.handler, methods=[e.method]) for e in self._endpoints],
            exception_handlers=dict.fromkeys((HTTPException, Exception, *_STATUSES), self._refuse),
        )
        self.app.router.redirect_slashes = False

    def drain(self) -> None:
        self._uploads.is_closed = True
        self._stream.close()

    async def _refuse(self, request: Request, error: Exception) -> Response:
        status, reason = _STATUSES.get(type(error), 500), str(error)
        if isinstance(error, HTTPException):
            status, reason = error.status_code, error.detail
        if status == 404 and request.scope["path"].startswith("/v2/models/"):
            reason = f"the one model here is {self._name}, and it has no versions"
        self._telemetry.metrics.refused.labels(status).inc()
        response = _json({"error": "an internal error" if status == 500 else reason}, status)
        if status == 503:
            response.headers["retry-after"] = "1"
        return response

    async def detect(self, request: Request) -> Response:
        """The boxes in an image file, as `orbitrt detect` prints them: a line for each page."""
        if request.scope["query_string"]:
            raise FrameError("/detect takes no parameters: they are in the service's TOML file")
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise FrameError("send the image itself as the body, as `curl --data-binary` does")
        arrived, lines = time.monotonic(), list[bytes]()
        with self._uploads.admitted() as memory:
            encoded = memory.bytes[: await self._uploads.receive(request, memory)]
            async for place in self._uploads.pages(encoded, memory):
                result, _ = await self._uploads.detect(place, len(lines), arrived)
                lines.append(as_line(result))
        kind = "application/json" if len(lines) == 1 else "application/x-ndjson"
        return Response(b"".join(lines), media_type=kind)

    async def _tensor(self, tensor: inference.Input, memory: Memory, start: int, end: int) -> Place:
        if tensor.datatype == "BYTES":
            encoded = inference.encoded_image(tensor, memory.bytes[start:end])
            places = [place async for place in self._uploads.pages(encoded, memory, most=1)]
            return places[0]
        self._uploads.check_shape(tensor.frame_shape)
        if start < end or tensor.parameters.binary_data_size is not None:
            return inference.binary_pixels(tensor, memory, start, end)
        return await asyncio.to_thread(inference.json_pixels, tensor, memory)

    async def infer(self, request: Request) -> Response:
        """The Open Inference Protocol, with JSON or binary tensors."""
        arrived, stated = time.monotonic(), request.headers.get(inference.HEADER_LENGTH)
        if stated is not None and not re.fullmatch(r"[0-9]{1,12}", stated):
            raise FrameError("Inference-Header-Content-Length must be a number of bytes")
        with self._uploads.admitted() as memory:
            start = -int(stated or 0) % _ALIGNMENT  # so that the pixels land aligned
            end = await self._uploads.receive(request, memory, start)
            middle = end if stated is None else min(start + int(stated), end)
            parsed = inference.parse(memory.bytes[start:middle])
            place = await self._tensor(parsed.inputs[0], memory, middle, end)
            result, answer = await self._uploads.detect(place, 0, arrived)
        return inference.respond(parsed, self._name, result, answer.found)

    async def model(self, _: Request) -> Response:
        """The model's tensors and, while an engine runs, its class names."""
        shift = self._supervisor.shift
        is_deep = shift is not None and shift.link.ready.camera.deep
        return _json(
            {
                "name": self._name,
                "platform": "orbitrt",
                "inputs": [inference.INPUT | ({"datatype": "UINT16"} if is_deep else {})],
                "outputs": [{"name": name, **rest} for name, rest in inference.OUTPUTS.items()],
                **({"names": shift.link.ready.names} if shift else {}),
            }
        )

    async def server(self, _: Request) -> Response:
        """The server's name, version and extensions."""
        extensions = ["binary_tensor_data"]
        return _json({"name": "orbitrt", "version": orbitrt.__version__, "extensions": extensions})

    async def live(self, _: Request) -> Response:
        """200 whenever the service runs."""
        return _json({"live": True})

    async def ready(self, _: Request) -> Response:
        """200 while an engine answers, and 503 while none does."""
        state = self._status().state
        is_ready = state in ("ok", "degraded")
        answer = {"name": self._name, "live": True, "ready": is_ready, "state": state}
        return _json(answer, 200 if is_ready else 503)

    def _status(self) -> Status:
        is_stopping = self._uploads.is_closed
        return status_of(self._supervisor, self._telemetry, self._vitals, is_stopping=is_stopping)

    async def status(self, _: Request) -> Response:
        """Health and its causes, the engine, latency, power and the latest events."""
        return _json(self._status())

    async def metrics(self, _: Request) -> Response:
        """For Prometheus."""
        metrics, status = self._telemetry.metrics, self._status()
        for state in get_args(State):
            metrics.state.labels(state).set(state == status.state)
        vitals = status.vitals
        readings = (
            (metrics.watts, vitals.power_sensor, vitals.watts),
            (metrics.celsius, "hottest", vitals.celsius),
        )
        for gauge, sensor, value in readings:
            gauge.clear()
            if value is not None:
                gauge.labels(sensor).set(value)
        return Response(generate_latest(metrics.registry), 200, _PRIVATE, CONTENT_TYPE_LATEST)

    async def stream(self, _: Request) -> Response:
        """Every result and event from now on, as server-sent events."""
        self._stream.require_room()
        return StreamingResponse(self._stream.listen(), 200, _PRIVATE, "text/event-stream")

    async def _next_picture(self) -> Response:
        try:
            snapshot = await asyncio.wait_for(self._snapshots.next(), _PICTURE_SECONDS)
        except asyncio.TimeoutError:
            return Response(None, 204, _PRIVATE)
        jpeg, (height, width) = await asyncio.to_thread(as_picture, snapshot)
        return _json(Picture(jpeg, height, width, snapshot.result))

    async def picture(self, _: Request) -> Response:
        """The next frame to be answered; 204 if none is within two seconds."""
        if self._picture is None or self._picture.done():  # all who wait share one
            self._picture = asyncio.create_task(self._next_picture())
        return await asyncio.shield(self._picture)

    async def reload(self, _: Request) -> Response:
        """Try what is now in the bundle's folder. The outcome comes as an event."""
        self._swap.set()
        return _json({"reloading": True})

    async def openapi(self, _: Request) -> Response:
        """This description."""
        return _json(describe(self._endpoints))

    async def page(self, _: Request) -> Response:
        """The live picture, boxes, latency, power and faults."""
        return _page()
