"""The service's own processes, which never outlive it and never make it wait."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence

_PR_SET_PDEATHSIG = 1


def spawn(module: str, descriptors: Sequence[int], *arguments: str) -> "subprocess.Popen[bytes]":
    # With this process's path, so that it runs the same code and none from the working folder.
    start = f"import sys; sys.path[:] = {sys.path!r}; from {module} import main; main()"
    return subprocess.Popen(
        [sys.executable, "-c", start, *map(str, descriptors), *arguments],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,  # Ctrl-C is for the service, which drains first
        env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
    )


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def end(process: "subprocess.Popen[bytes]") -> None:
    """One that is stuck in a driver may take any time to die, so it is collected on a thread."""
    process.kill()
    threading.Thread(target=process.wait, daemon=True).start()
