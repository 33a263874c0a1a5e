"""A spacecraft and debris detector for the Jetson Orin Nano."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from orbitrt.errors import OrbitrtError

if TYPE_CHECKING:
    from orbitrt.runtime.detections import Detections
    from orbitrt.runtime.detector import Detector
    from orbitrt.service.ring import RingWriter

__all__ = ["Detections", "Detector", "OrbitrtError", "RingWriter"]
_HOMES = {
    "Detections": "runtime.detections",
    "Detector": "runtime.detector",
    "RingWriter": "service.ring",
}
__version__ = "0.1.0"

# ONNX Runtime reports to its vendor unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `orbitrt --help` does not wait for numpy and OpenCV.
    if name in _HOMES:
        return getattr(importlib.import_module(f"orbitrt.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'orbitrt' has no attribute {name!r}")
