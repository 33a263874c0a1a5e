"""A real service in a process of its own, on a free loopback port, and a client for it."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from orbitrt.errors import OrbitrtError
from orbitrt.service.config import TOKEN_VARIABLE

T = TypeVar("T")
Record = dict[str, Any]

_PATIENCE_SECONDS = 60


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = _PATIENCE_SECONDS) -> T:
    end = time.monotonic() + seconds
    while not (outcome := condition()):
        if time.monotonic() > end:
            raise OrbitrtError(f"waited {seconds:g} s in vain for {what}")
        time.sleep(0.01)
    return outcome


def tensor_request(frame: np.ndarray) -> tuple[str, bytes, dict[str, str]]:
    """The path, body and headers that send a frame's pixels as they are."""
    tensor = {
        "name": "image",
        "shape": frame.shape,
        "datatype": frame.dtype.name.upper(),
        "parameters": {"binary_data_size": frame.nbytes},
    }
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    return "/v2/models/detector/infer", header + frame.tobytes(), headers


class Launched:
    """`folder` gets its settings, its state and what it prints."""

    def __init__(
        self, bundle: Path, folder: Path, settings: str = "", module: str = "orbitrt"
    ) -> None:
        self.state, self._printed = folder / "state", folder / "stderr.txt"
        (config := folder / "service.toml").write_text(settings, encoding="utf-8")
        options = "--config", config, "--state", self.state, "--port", "0"
        with self._printed.open("wb") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, "serve", bundle, *options],
                stderr=stderr,
                env={key: value for key, value in os.environ.items() if key != TOKEN_VARIABLE},
            )
        self.records: list[Record] = []
        self.headers: dict[str, str] = {}

    @property
    def printed(self) -> str:
        return self._printed.read_text(encoding="utf-8")

    def _has_said(self, pattern: str) -> re.Match[str] | None:
        if self.process.poll() is not None:
            raise OrbitrtError(f"the service ended: {self.printed}")
        return re.search(pattern, self.printed)

    def __enter__(self) -> "Launched":
        try:
            found = wait_for(lambda: self._has_said(r"started: http://\S+:(\d+)/"), "its start")
            self.port = int(found[1])
            wait_for(lambda: self._has_said("serving: "), "its first engine")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_PATIENCE_SECONDS)
        self.process.kill()

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE_SECONDS)

    def ask(
        self,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        over: http.client.HTTPConnection | None = None,
    ) -> tuple[int, bytes]:
        with closing(self.connect()) as own:
            connection, method = over or own, "GET" if body is None else "POST"
            connection.request(method, path, body, {**self.headers, **(headers or {})})
            response = connection.getresponse()
            return response.status, response.read()

    def status(self) -> Record:
        return json.loads(self.ask("/status")[1])

    def metric(self, name: str) -> float:
        found = re.search(rf"^{name} (\S+)$", self.ask("/metrics")[1].decode(), re.MULTILINE)
        return float(found[1]) if found else 0.0

    def megabytes(self) -> float:
        """Resident, in the service and its worker."""
        pids = self.process.pid, wait_for(lambda: self.status()["worker"], "a worker")
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
        return pages * os.sysconf("SC_PAGE_SIZE") / 1e6

    def listen(self) -> None:
        """From now on `records` gets each line of the stream, with the time that it was `heard`."""
        connection = self.connect()
        connection.request("GET", "/stream", headers=self.headers)
        lines = connection.getresponse()
        lines.readline()

        def collect() -> None:
            with closing(connection), suppress(OSError, http.client.HTTPException):
                for line in lines:
                    if line.startswith(b"data: "):
                        self.records.append(json.loads(line[6:]) | {"heard": time.monotonic()})

        threading.Thread(target=collect, daemon=True).start()

    def events(self, *kinds: str, since: int = 0) -> Sequence[Record]:
        return [record for record in self.records[since:] if record.get("event") in kinds]
