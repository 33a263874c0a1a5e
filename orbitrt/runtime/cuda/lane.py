"""One frame's way through the GPU: its stream, its buffers, and the graph that runs them."""

import ctypes
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from cuda.bindings import driver

from orbitrt.errors import EngineError
from orbitrt.runtime.cuda import layout
from orbitrt.runtime.cuda.device import Resources, call, download, host_pages, upload
from orbitrt.runtime.detections import MAX_CANDIDATES, Detections
from orbitrt.runtime.network import BOXES, IMPOSSIBLE_OUTPUT, INPUT, SCORES
from orbitrt.runtime.pipeline import Settings

log = logging.getLogger(__name__)

_THREADS = 256
_FINISHING_THREADS = 1024  # one block does it all, so it is the largest there can be
# The request, the report and the boxes share one mapped buffer.
_REPORT_AT, _FOUND_AT = 128, 256


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class GpuEngine(Protocol):
    """A network that reads and writes device memory."""

    tensors: Mapping[str, Tensor]
    capturable: bool

    def bind(self, stream: int, addresses: Mapping[str, int]) -> Callable[[], None]:
        """A function that puts one inference on this stream, over these tensors."""


class Lane:
    """Use it inside `with device:`."""

    def __init__(
        self,
        resources: Resources,
        kernels: Mapping[str, Any],
        engine: GpuEngine,
        settings: Settings,
    ) -> None:
        self._settings, self._kernels, self.tensors = settings, kernels, engine.tensors
        self.stream = resources.stream()
        self.frame_was_read = resources.event()
        self.addresses = {name: resources.allocate(t.nbytes) for name, t in self.tensors.items()}
        mailbox = host_pages(_FOUND_AT + 4 * layout.BOX_WORDS * settings.thresholds.max_detections)
        self._mailbox = mailbox.data
        self._found = mailbox[_FOUND_AT:].view(np.float32).reshape(-1, layout.BOX_WORDS)
        self._found_classes = self._found.view(np.int32)[:, 5]
        self._job = self._describe_job(resources, resources.pin(mailbox))
        self._arguments = (ctypes.c_void_p * 1)(ctypes.addressof(self._job))
        self._ticket, self.graph = 0, None

        network = settings.network
        self.stages: dict[str, Callable[[], None]] = {
            "begin_frame": partial(self._launch, "begin_frame", 1),
            "preprocess": partial(self._launch, "preprocess", network.height * network.width),
            "engine": engine.bind(int(self.stream), self.addresses),
            "collect": partial(self._launch, "collect", math.prod(self.tensors[SCORES].shape)),
            "finish_frame": partial(self._launch, "finish_frame", 1, _FINISHING_THREADS),
        }
        resources.callback(self.stages.clear)
        # A frame of no pixels warms everything up; TensorRT must run once before it is captured.
        blank = layout.FRAME_GEOMETRY.pack(*[0] * 14)
        self.start(0, blank)
        call(driver.cuStreamSynchronize, self.stream)
        if engine.capturable:
            self._capture(resources, blank)

    def _describe_job(self, resources: Resources, mailbox: int) -> layout.Job:
        network, camera = self._settings.network, self._settings.camera
        _, cells, classes = self.tensors[SCORES].shape
        expected = {
            INPUT: (1, network.channels, network.height, network.width),
            BOXES: (1, cells, 4 * network.bins),
            SCORES: (1, len(network.anchors) or cells, network.classes),
        }
        for name, tensor in self.tensors.items():
            if tensor.shape != expected[name] or tensor.dtype not in (np.float16, np.float32):
                raise EngineError(
                    f"the engine's {name} is {tensor}, not floats of {expected[name]}"
                )
        tone_curve = resources.allocate(camera.tone_curve.nbytes)
        upload(tone_curve, camera.tone_curve, self.stream)
        return layout.Job(
            request=mailbox,
            report=mailbox + _REPORT_AT,
            found=mailbox + _FOUND_AT,
            state=resources.allocate(layout.STATE_BYTES),
            keys=resources.allocate(
                layout.KEY_BYTES * cells * (1 if network.needs_nms else classes)
            ),
            candidates=resources.allocate(4 * layout.BOX_WORDS * MAX_CANDIDATES),
            tone_curve=tone_curve,
            input=self.addresses[INPUT],
            boxes=self.addresses[BOXES],
            scores=self.addresses[SCORES],
            half_input=self.tensors[INPUT].dtype == np.float16,
            half_boxes=self.tensors[BOXES].dtype == np.float16,
            half_scores=self.tensors[SCORES].dtype == np.float16,
            height=network.height,
            width=network.width,
            channels=network.channels,
            white_level=camera.white_level,
            cells=cells,
            classes=classes,
            bins=network.bins,
            needs_nms=network.needs_nms,
            max_detections=self._settings.thresholds.max_detections,
            levels=len(network.strides),
            strides=network.strides,
            score_floor=network.score_floor(self._settings.thresholds.conf),
            iou=self._settings.thresholds.iou,
        )

    def _launch(self, kernel: str, threads: int, in_a_block: int = _THREADS) -> None:
        grid, block = (-(-threads // in_a_block), 1, 1), (in_a_block, 1, 1)
        arguments = ctypes.addressof(self._arguments)
        call(
            driver.cuLaunchKernel,
            self._kernels[kernel],
            *grid,
            *block,
            0,
            self.stream,
            arguments,
            0,
        )

    def _enqueue(self, event_flags: int = 0) -> None:
        for name, stage in self.stages.items():
            stage()
            if name == "preprocess":
                call(driver.cuEventRecordWithFlags, self.frame_was_read, self.stream, event_flags)

    def _capture(self, resources: Resources, blank: bytes) -> None:
        visible_to_host = int(driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL)
        try:
            self.graph = resources.capture(self.stream, partial(self._enqueue, visible_to_host))
        except EngineError as error:
            log.warning(
                "the engine cannot be captured as a CUDA graph, so it runs slower: %s", error
            )
            return
        # An enqueue that records nothing would replay old outputs for ever. So spoil them, and
        # see that a launch writes them anew.
        scores = self.tensors[SCORES]
        self.write(SCORES, np.full(scores.shape, np.nan, scores.dtype))
        self.start(0, blank)
        if np.isnan(self.read(SCORES)).any():
            log.warning("the CUDA graph did not record the engine, so it runs slower, without one")
            self.graph = None

    def read(self, name: str) -> np.ndarray:
        tensor = self.tensors[name]
        return download(self.addresses[name], tensor.shape, tensor.dtype, self.stream)

    def write(self, name: str, values: np.ndarray) -> None:
        tensor = self.tensors[name]
        upload(self.addresses[name], values.astype(tensor.dtype).reshape(tensor.shape), self.stream)

    def start(self, pixels: int, geometry: bytes) -> None:
        self._ticket += 1
        self._mailbox[: layout.FRAME_BYTES] = (
            layout.FRAME_HEAD.pack(pixels, self._ticket) + geometry
        )
        if self.graph is None:
            self._enqueue()
        else:
            call(driver.cuGraphLaunch, self.graph, self.stream)

    def finish(self) -> Detections:
        call(driver.cuStreamSynchronize, self.stream)
        ticket, count, flags = layout.REPORT.unpack_from(self._mailbox, _REPORT_AT)
        if ticket != self._ticket:
            raise EngineError("the GPU left an earlier frame's result: run `orbitrt selftest`")
        if flags & layout.OUT_OF_RANGE:
            raise self._settings.camera.out_of_range()
        if flags & layout.IMPOSSIBLE_OUTPUT:
            raise EngineError(IMPOSSIBLE_OUTPUT)
        found, classes = self._found[:count], self._found_classes[:count].copy()
        overflow = bool(flags & layout.OVERFLOWED)
        return Detections(found[:, :4].copy(), found[:, 4].copy(), classes, overflow)
