"""uvicorn, on a socket of our own and with the signals left to the service."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from orbitrt.errors import OrbitrtError
from orbitrt.service.config import Http
from orbitrt.service.http.guard import Guard
from orbitrt.service.http.routes import Routes

_MOST_CONNECTIONS = 512


def listen(settings: Http) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise OrbitrtError(
            f"cannot listen on {settings.host}:{settings.port} ({error.strerror}): "
            "give another --port or --host"
        ) from error
    return listener


class Server(uvicorn.Server):
    def __init__(self, routes: Routes, token: str | None, drain_seconds: int) -> None:
        config = uvicorn.Config(
            Guard(routes.app, token),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_graceful_shutdown=drain_seconds,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
