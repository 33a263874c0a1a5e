"""Telling systemd that the service is ready, alive or stopping."""

import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    """Does nothing unless systemd started this process."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with suppress(OSError), socket.socket(socket.AF_UNIX, kind) as manager:
            manager.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
