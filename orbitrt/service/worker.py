"""The process that runs the engines. Whatever goes wrong in it, a new one starts clean."""

import mmap
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from orbitrt.errors import EngineError, FrameError, NotBuiltError, OrbitrtError, one_line
from orbitrt.runtime.backends import load_backend
from orbitrt.runtime.bundle import Bundle, Variant
from orbitrt.runtime.detector import Detector
from orbitrt.runtime.engines import EngineSlot
from orbitrt.service import messages
from orbitrt.service.child import die_with_parent
from orbitrt.service.governor import cheaper_variants
from orbitrt.service.messages import Check, Detect, Failed, Fine, Found, Load, Ready, Reply, Rung
from orbitrt.tracking.following import detect_around


def _variants(bundle: Bundle, load: Load) -> list[Variant]:
    first = bundle.variant(load.detection.variant)
    # ONNX Runtime runs INT8 more slowly than the FP32 that it stands for.
    if load.detection.backend == "onnxruntime" and load.detection.variant is None:
        first = bundle.variant("fp32")
    return [first, *(cheaper_variants(bundle, first) if load.with_faster_variants else ())]


class Worker:
    def __init__(self, load: Load) -> None:
        bundle, options = Bundle.open(Path(load.bundle)), load.detection
        camera = bundle.manifest.camera.overridden(options.bit_depth, options.pixel_format)
        self._detectors: dict[str, Detector] = {}
        self._memories: dict[str, mmap.mmap] = {}
        for variant in _variants(bundle, load):
            if load.may_build_slowly:
                slot = EngineSlot(bundle, variant, load_backend(options.backend), camera)
                slot.load(build_if_slow=True)
            settings = msgspec.structs.asdict(options)
            settings["variant"] = variant.name
            self._detectors[variant.name] = Detector(bundle, **settings)
        self._replays = {name: each.record_replay() for name, each in self._detectors.items()}
        rungs = [
            Rung(name, network.height, network.width, replay.seconds)
            for name, replay in self._replays.items()
            for network in [self._detectors[name].variant.network]
        ]
        frames = len(self._replays[rungs[0].name].frames)
        self.ready = Ready(rungs, frames, bundle.manifest.names, camera)

    def _map(self, job: Detect, descriptor: int) -> None:
        earlier = self._memories.get(job.memory)
        memory = self._memories[job.memory] = mmap.mmap(descriptor, 0)
        os.close(descriptor)
        for detector in self._detectors.values() if job.pin else ():
            if earlier is not None:
                detector.unregister(earlier)
            with suppress(EngineError):  # memory that cannot be pinned is copied instead
                detector.register(memory)

    def answer(self, job: messages.Request, descriptors: list[int]) -> Reply:
        if isinstance(job, Detect):
            for descriptor in descriptors:
                self._map(job, descriptor)
            frame = np.ndarray(job.shape, job.dtype, self._memories[job.memory], job.offset)
            around = None if job.around is None else np.frombuffer(job.around, "4f4")
            try:
                return Found.of(detect_around(self._detectors[job.variant], frame, around))
            except FrameError as error:
                return Failed("frame", str(error))
        if isinstance(job, Check) and not self._replays[job.variant].passes(job.frame):
            raise EngineError(
                f"{job.variant} no longer gives its answer to golden frame {job.frame}"
            )
        return Fine()


def serve(link: socket.socket) -> None:
    load = messages.decode_request(link.recv(messages.MOST_BYTES))
    assert isinstance(load, Load)
    try:
        worker = Worker(load)
        link.send(messages.encode(worker.ready))
        while True:
            request, descriptors, _, _ = socket.recv_fds(link, messages.MOST_REQUEST_BYTES, 1)
            if not request:
                return
            link.send(messages.encode(worker.answer(messages.decode_request(request), descriptors)))
    except OrbitrtError as error:
        is_missing = isinstance(error, NotBuiltError)
        link.send(messages.encode(Failed("not built" if is_missing else "engine", one_line(error))))


def main() -> None:
    die_with_parent()
    with suppress(ConnectionError):
        serve(socket.socket(fileno=int(sys.argv[1])))
