"""Engines: built where they run, checked on the golden frames, and stored inside the bundle."""

import logging
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from orbitrt.errors import EngineError, NotBuiltError, OrbitrtError
from orbitrt.files import seal, unseal, write_file
from orbitrt.runtime import golden
from orbitrt.runtime.backends import Backend, BuildRequest, Route
from orbitrt.runtime.bundle import ENGINES, Bundle, Variant
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.pipeline import Settings

log = logging.getLogger(__name__)


class EngineRecord(msgspec.Struct):
    """How an engine came to be. `built_for` is the backend's version and the device."""

    built_for: str
    route: Route
    graph_sha256: str
    golden_error: float
    layers: dict[str, int]
    accuracy: dict[str, Any] | None = None
    latency_ms: dict[str, float] | None = None

    def describe(self) -> str:
        layers = ", ".join(f"{count} {kind}" for kind, count in self.layers.items())
        return (
            f"route: {self.route.name}; golden frames pass, "
            f"using {self.golden_error:.0%} of the tolerance{layers and f'; layers: {layers}'}"
        )


@dataclass(frozen=True)
class Engine:
    record: EngineRecord
    plan: bytes


@dataclass(frozen=True)
class EngineSlot:
    """The place in a bundle for one variant's engine on this machine."""

    bundle: Bundle
    variant: Variant
    backend: Backend
    camera: Camera

    @property
    def path(self) -> Path:
        depth = "-deep" if self.camera.deep and not self.backend.on_gpu else ""
        return self.bundle.folder / ENGINES / f"{self.variant.name}{depth}.{self.backend.name}"

    def golden_frames(self) -> list[np.ndarray]:
        frames = golden.unpack(self.bundle.read(self.bundle.manifest.golden_frames))
        return [golden.shrunk(frame, self.variant.network) for frame in frames.values()]

    def build(self) -> Engine:
        """Try each of the backend's routes until one gives an engine that passes."""
        variant, failures = self.variant, []
        request = BuildRequest(
            variant.precision,
            deep_frames=self.camera.deep,
            has_fp32_parts=self.bundle.manifest.camera.deep or variant.network.decodes_itself,
        )
        for route in self.backend.routes(request):
            try:
                return self._build_by(route, request)
            except EngineError as error:
                failures.append(f"{route.name}: {error}")
                log.warning("%s by %s", variant.name, failures[-1])
        raise EngineError(
            f"{self.backend.name} could not build {variant.name} ({'; '.join(failures)}): "
            "try another backend or precision"
        )

    def _build_by(self, route: Route, request: BuildRequest) -> Engine:
        graph, network = self.variant.graphs[route.graph], self.variant.network
        plan = self.backend.compile(self.bundle.read(graph.file), route, request)
        developed = replace(self.camera, pixel_format="image")  # as the golden frames are
        with closing(self.backend.open(plan, Settings(network, developed))) as pipeline:
            outputs = [pipeline.raw_outputs(frame) for frame in self.golden_frames()]
        record = EngineRecord(
            built_for=self.backend.fingerprint(),
            route=route,
            graph_sha256=self.bundle.manifest.files[graph.file],
            golden_error=golden.check(network, self.bundle.read(graph.golden_outputs), outputs),
            layers=self.backend.count_layers(plan, request),
        )
        return Engine(record, plan)

    def store(self, engine: Engine) -> None:
        """One file, so that it is replaced in one step: a checksum, a JSON line, the plan."""
        write_file(self.path, seal(msgspec.json.encode(engine.record) + b"\n" + engine.plan))

    def load(self, *, build_if_slow: bool = False) -> Engine:
        """The stored engine. A CPU engine that is missing or stale is built, in a second or two."""
        engine, rebuild = self._read(), f"run `orbitrt build {self.bundle.folder}`"
        if engine is None:
            problem = f"no {self.backend.name} engine has been built for {self.variant.name}"
        elif engine.record.built_for != (here := self.backend.fingerprint()):
            problem = f"the engine was built for {engine.record.built_for}, and this is {here}"
        elif engine.record.graph_sha256 not in {
            self.bundle.manifest.files[graph.file] for graph in self.variant.graphs.values()
        }:
            problem = "the engine was built from another model"
        else:
            return engine
        if self.backend.builds_slowly and not build_if_slow:
            raise NotBuiltError(f"{self.path}: {problem}: {rebuild}")
        log.info("%s: building it", problem)
        engine = self.build()
        try:
            self.store(engine)
        except OrbitrtError as error:  # a read-only bundle still runs
            log.info("%s", error)
        return engine

    def _read(self) -> Engine | None:
        if not self.path.exists():
            return None
        if (content := unseal(self.path.read_bytes())) is None:
            raise EngineError(
                f"{self.path}: damaged, or not written by orbitrt (its checksum differs): "
                f"run `orbitrt build {self.bundle.folder}`"
            )
        record, _, plan = content.partition(b"\n")
        return Engine(msgspec.json.decode(record, type=EngineRecord), plan)
