"""Frames to boxes on the GPU, two at a time."""

import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from orbitrt.errors import OrbitrtError
from orbitrt.runtime.cuda.compiler import KERNELS, compile_kernels
from orbitrt.runtime.cuda.device import Device, Resources, address_of, call, host_pages
from orbitrt.runtime.cuda.intake import Intake
from orbitrt.runtime.cuda.lane import GpuEngine, Lane
from orbitrt.runtime.detections import Detections
from orbitrt.runtime.network import BOXES, SCORES
from orbitrt.runtime.pipeline import Outputs, Settings


@dataclass
class _Flight:
    """A frame on a lane. It holds the frame, whose memory the GPU may still be reading."""

    lane: int
    frame: Any
    outcome: Detections | OrbitrtError | None = None


def _release(device: Device, resources: Resources) -> None:
    with device:
        resources.close()


class CudaPipeline:
    in_flight = 2

    def __init__(self, device: Device, load: Callable[[], GpuEngine], settings: Settings) -> None:
        """`load` is called with the device current."""
        self._device, self._resources = device, Resources()
        self._finalizer = weakref.finalize(self, _release, device, self._resources)
        self._pinned: list[tuple[int, int, int]] = []
        self._pins: dict[tuple[int, int], Resources] = {}
        self._flights: dict[int, _Flight] = {}  # by lane, oldest first
        self._borrower: Lane | None = None
        try:
            with device:
                self._set_up(load(), settings)
        except BaseException:
            self.close()
            raise

    def _set_up(self, engine: GpuEngine, settings: Settings) -> None:
        resources = self._resources
        kernels: dict[str, Any] = {}
        for file, names in KERNELS.items():
            module = resources.module(compile_kernels(file, self._device.architecture))
            kernels |= {n: call(driver.cuModuleGetFunction, module, n.encode()) for n in names}
        self.lanes = [Lane(resources, kernels, engine, settings) for _ in range(self.in_flight)]
        self._intakes = [
            Intake(resources, settings, lane.stream, self._pinned) for lane in self.lanes
        ]

    @property
    def captured(self) -> bool:
        return all(lane.graph is not None for lane in self.lanes)

    def submit(self, frame: Any) -> Callable[[], Detections]:
        flight = self._take_off(frame)
        return lambda: self._outcome(flight)

    def stages(self, frame: Any) -> Iterator[str]:
        flight = self._take_off(frame)
        yield "copy and launch"
        self._outcome(flight)
        yield "one graph: preprocess, network, NMS"

    def _take_off(self, frame: Any) -> _Flight:
        if len(self._flights) == self.in_flight:
            self._land(next(iter(self._flights.values())))
        flight = _Flight(int(0 in self._flights), frame)
        lane = self.lanes[flight.lane]
        with self._device:
            pixels, geometry, borrowed = self._intakes[flight.lane].place(frame)
            self._flights[flight.lane] = flight
            lane.start(pixels, geometry)
        self._borrower = lane if borrowed else None
        return flight

    def _land(self, flight: _Flight) -> None:
        """Free a lane. An error belongs to its own frame, so it is kept for whoever collects."""
        try:
            with self._device:
                flight.outcome = self.lanes[flight.lane].finish()
        except OrbitrtError as error:
            flight.outcome = error
        del self._flights[flight.lane]

    def _outcome(self, flight: _Flight) -> Detections:
        if flight.outcome is None:
            self._land(flight)
        if isinstance(flight.outcome, Detections):
            return flight.outcome
        assert flight.outcome is not None
        raise flight.outcome

    def wait_until_read(self) -> None:
        if self._borrower is not None:
            with self._device:
                call(driver.cuEventSynchronize, self._borrower.frame_was_read)

    def raw_outputs(self, frame: np.ndarray) -> Outputs:
        flight = self._take_off(frame)
        self._outcome(flight)
        with self._device:
            boxes, scores = (self.lanes[flight.lane].read(name)[0] for name in (BOXES, SCORES))
        return boxes.astype(np.float32), scores.astype(np.float32)

    def frame_buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        memory = host_pages(math.prod(shape) * np.dtype(dtype).itemsize)
        self.register(memory)
        return memory.view(dtype).reshape(shape)

    def register(self, memory: np.ndarray) -> None:
        start, end = address_of(memory), address_of(memory) + memory.nbytes
        can_pin = memory.flags.writeable or self._device.pins_read_only  # or frames are copied
        if can_pin and not any(low <= start and end <= high for low, high, _ in self._pinned):
            pin = self._pins[start, end] = self._resources.enter_context(Resources())
            with self._device:
                self._pinned.append((start, end, pin.pin(memory)))

    def unregister(self, memory: np.ndarray) -> None:
        span = address_of(memory), address_of(memory) + memory.nbytes
        if (pin := self._pins.pop(span, None)) is not None:
            self._land_all()
            self._pinned[:] = [each for each in self._pinned if each[:2] != span]
            with self._device:
                pin.close()

    def _land_all(self) -> None:
        for flight in list(self._flights.values()):
            self._land(flight)

    def close(self) -> None:
        self._land_all()
        self._finalizer()
