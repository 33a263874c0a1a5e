"""A loaded engine with its pre- and postprocessing. The CUDA one is in `cuda/pipeline.py`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import Detections, Thresholds
from orbitrt.runtime.letterbox import Letterbox, Preprocessor
from orbitrt.runtime.network import Network

Outputs = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Settings:
    network: Network
    camera: Camera = field(default_factory=Camera)
    thresholds: Thresholds = field(default_factory=Thresholds)
    threads: int | None = None


class Pipeline(Protocol):
    """Used by one thread at a time; `Detector` holds the lock."""

    in_flight: int
    """How many frames a stream should submit before it collects the first."""

    def submit(self, frame: Any) -> Callable[[], Detections]:
        """Start on a frame. The function returned waits for its boxes."""

    def stages(self, frame: Any) -> Iterator[str]:
        """Work on a frame, naming each stage as it ends, so that they can be timed."""

    def wait_until_read(self) -> None:
        """Return once the last frame's memory may be overwritten."""

    def raw_outputs(self, frame: np.ndarray) -> Outputs:
        """Copies of the network's `boxes` and `scores`, without their batch axis."""

    def frame_buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray: ...

    def register(self, memory: np.ndarray) -> None: ...

    def unregister(self, memory: np.ndarray) -> None: ...

    def close(self) -> None: ...


class CpuPipeline:
    in_flight = 1

    def __init__(
        self,
        settings: Settings,
        tensor: np.ndarray,
        run: Callable[[], Outputs],
        floor: np.ndarray | None = None,
    ) -> None:
        """`run` reads `tensor` and any `floor`, and may reuse the arrays that it returns."""
        self._settings = settings
        self._floor = np.empty(1) if floor is None else floor
        self._least_score = settings.network.score_floor(settings.thresholds.conf)
        self._preprocess = Preprocessor(settings.network, settings.camera, tensor)
        self._run = run

    def submit(self, frame: np.ndarray) -> Callable[[], Detections]:
        letterbox = self._prepare(frame)
        found = self._finish(self._run(), letterbox)
        return lambda: found

    def stages(self, frame: np.ndarray) -> Iterator[str]:
        letterbox = self._prepare(frame)
        yield "preprocess"
        outputs = self._run()
        yield "network"
        self._finish(outputs, letterbox)
        yield "decode and NMS"

    def _prepare(self, frame: np.ndarray) -> Letterbox:
        self._floor[0] = self._least_score
        return self._preprocess(frame)

    def _finish(self, outputs: Outputs, letterbox: Letterbox) -> Detections:
        found = self._settings.network.decode(*outputs, self._settings.thresholds)
        letterbox.to_frame(found.xyxy)
        return found

    def wait_until_read(self) -> None:
        """`submit` has read it."""

    def raw_outputs(self, frame: np.ndarray) -> Outputs:
        self._preprocess(frame)
        self._floor[0] = -np.inf
        boxes, scores = self._run()
        return boxes.astype(np.float32), scores.astype(np.float32)

    def frame_buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        return np.zeros(shape, dtype)

    def register(self, memory: np.ndarray) -> None:
        """The CPU reads any memory in place."""

    def unregister(self, memory: np.ndarray) -> None:
        """Nothing was kept."""

    def close(self) -> None:
        """The engine is released with this object."""
