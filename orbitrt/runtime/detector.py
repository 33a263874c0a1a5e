"""The public way in: a bundle opened on the best backend, and frames turned into boxes."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from orbitrt.errors import FrameError, OrbitrtError
from orbitrt.runtime.backends import choose_backend
from orbitrt.runtime.bundle import Bundle
from orbitrt.runtime.detections import Detections, Thresholds
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.frames import Frame, naming, read_ahead, read_sources
from orbitrt.runtime.pipeline import Outputs, Pipeline, Settings
from orbitrt.runtime.replay import Replay
from orbitrt.runtime.tiling import merge_tiles, plan_tiles

log = logging.getLogger(__name__)

Pending = Callable[[], Detections]


class Detector:
    """Finds objects in frames. Safe to call from several threads.

    A frame is BGR, BGRA or mono as OpenCV gives it, uint8 or uint16, of any size. On a GPU
    backend it may also be any array with `__cuda_array_interface__`.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | Bundle,
        conf: float = Thresholds.conf,
        iou: float = Thresholds.iou,
        *,
        max_detections: int = Thresholds.max_detections,
        tile: bool = False,
        bit_depth: int | None = None,
        pixel_format: str | None = None,
        variant: str | None = None,
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        thresholds = Thresholds(conf, iou, max_detections)
        opened = bundle if isinstance(bundle, Bundle) else Bundle.open(Path(bundle))
        self.names = opened.manifest.names
        self.camera = opened.manifest.camera.overridden(bit_depth, pixel_format)
        self.variant = opened.variant(variant)
        slot = EngineSlot(opened, self.variant, choose_backend(backend), self.camera)
        engine = slot.load()
        self.backend = slot.backend.name
        self._slot, self._route = slot, engine.record.route
        log.info("running %s on %s", self.variant.name, engine.record.built_for)
        settings = Settings(self.variant.network, self.camera, thresholds, threads)
        self._pipeline: Pipeline | None = slot.backend.open(engine.plan, settings)
        self._in_flight = self._pipeline.in_flight
        self._tile = tile
        self._lock = threading.Lock()

    def __call__(self, frame: Any) -> Detections:
        with self._lock:
            return self._submit(frame)()

    def stream(self, frames: Iterable[Any]) -> Iterator[Detections]:
        """Each frame's boxes, in order. A GPU works on one frame while the next is fetched."""
        waiting: deque[Pending] = deque()
        for pending in self._submit_each(frames):
            waiting.append(pending)
            if len(waiting) == self._in_flight:
                yield self._collect(waiting.popleft())
        yield from map(self._collect, waiting)

    def scan(
        self, *sources: str | os.PathLike[str]
    ) -> Iterator[tuple[Frame, Detections] | FrameError]:
        """Each frame of these images, folders and videos with its boxes, read on another thread.

        A file that cannot be used yields its error, and the run goes on.
        """
        for frame in read_ahead(read_sources(map(Path, sources))):
            if isinstance(frame, FrameError):
                yield frame
                continue
            try:
                with naming(frame.source):
                    found = self(frame.pixels)
            except FrameError as error:
                yield error
            else:
                yield frame, found

    def frame_buffer(self, shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> np.ndarray:
        """An array for the camera to fill, which the engine reads with no copy on the host."""
        self.camera.layout_of(tuple(shape), np.dtype(dtype))
        with self._lock:
            return self._open_pipeline().frame_buffer(tuple(shape), dtype)

    def register(self, memory: Any) -> None:
        """Have frames that lie in this buffer, such as a shared-memory ring, read in place."""
        with self._lock:
            self._open_pipeline().register(np.frombuffer(memory, np.uint8))

    def unregister(self, memory: Any) -> None:
        """Let go of a buffer that was registered, so that it can be freed."""
        with self._lock:
            self._open_pipeline().unregister(np.frombuffer(memory, np.uint8))

    def time_stages(self, frame: Any) -> dict[str, float]:
        """The milliseconds that each stage takes on this frame, whole and untiled."""
        with self._lock:
            times, last = {}, time.perf_counter()
            for stage in self._open_pipeline().stages(frame):
                times[stage], last = (time.perf_counter() - last) * 1e3, time.perf_counter()
            return times

    def record_replay(self) -> Replay:
        """Check the engine on its golden frames, and keep its answers to compare later ones."""

        def raw_outputs(frame: np.ndarray) -> Outputs:
            with self._lock:
                return self._open_pipeline().raw_outputs(frame)

        return Replay(self._slot, self._route, raw_outputs)

    def close(self) -> None:
        with self._lock:
            pipeline, self._pipeline = self._pipeline, None
            if pipeline is not None:
                pipeline.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_pipeline(self) -> Pipeline:
        if self._pipeline is None:
            raise OrbitrtError("this Detector is closed: open a new one")
        return self._pipeline

    def _submit_each(self, frames: Iterable[Any]) -> Iterator[Pending]:
        try:
            for frame in frames:
                with self._lock:
                    pending = self._submit(frame)
                    self._open_pipeline().wait_until_read()  # the source may refill this memory
                yield pending
        except Exception as error:

            def fail(error: Exception = error) -> Detections:
                raise error

            yield fail  # in its turn, so that the frames before it keep their boxes

    def _collect(self, pending: Pending) -> Detections:
        with self._lock:
            return pending()

    def _submit(self, frame: Any) -> Pending:
        pipeline = self._open_pipeline()
        if not self._tile:
            return pipeline.submit(frame)
        image, network = self.camera.develop(frame), self.variant.network
        tiles = plan_tiles(image.shape[0], image.shape[1], network.height, network.width)
        overview = pipeline.submit(image)
        if not len(tiles):
            return overview
        pending = [pipeline.submit(image[y1:y2, x1:x2]) for x1, y1, x2, y2 in tiles]
        merged = merge_tiles(tiles, [collect() for collect in pending], overview())
        return lambda: merged
