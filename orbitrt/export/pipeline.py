"""The steps of an export: read, quantize, write the graphs, build, gate."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import orbitrt
from orbitrt.calibration.gate import Gate, Limits
from orbitrt.calibration.placement import place
from orbitrt.calibration.qdq import Plan
from orbitrt.calibration.search import search
from orbitrt.calibration.statistics import METHODS, observe
from orbitrt.data.dataset import Dataset, load_dataset, shuffled
from orbitrt.data.samples import Sample
from orbitrt.data.scoring import Result
from orbitrt.errors import OrbitrtError
from orbitrt.export import graphs
from orbitrt.export.building import build_engine
from orbitrt.export.checking import Scorer, pass_gate
from orbitrt.export.layouts import Layout
from orbitrt.export.master import Master, load_master
from orbitrt.files import replacing_folder, sha256
from orbitrt.progress import track
from orbitrt.runtime import golden
from orbitrt.runtime.backends import Backend, BuildRequest, choose_backend
from orbitrt.runtime.backends.onnxruntime import OnnxRuntime
from orbitrt.runtime.bundle import (
    FORMAT_VERSION,
    Bundle,
    Graph,
    Manifest,
    Variant,
    require_replaceable,
)
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.frames import naming, read_image
from orbitrt.runtime.letterbox import Preprocessor, fit
from orbitrt.runtime.network import Precision
from orbitrt.runtime.pipeline import Outputs, Settings

log = logging.getLogger(__name__)

_CALIBRATION_IMAGES, _SEARCH_IMAGES, _GOLDEN_FRAMES = 128, 600, 4
_GOLDEN_FILE = "golden/frames.npz"
_PRECISIONS: tuple[Precision, ...] = ("int8", "fp16", "fp32")


@dataclass(frozen=True)
class ExportOptions:
    precision: Precision = "int8"
    data: Path | None = None
    size: tuple[int, int] | None = None
    camera: Camera = field(default_factory=Camera)
    limits: Limits = field(default_factory=Limits)
    agnostic: bool = False
    calibration: str = "auto"
    backend: str = "auto"
    names: tuple[str, ...] | None = None
    layout: Layout | None = None


@dataclass(frozen=True)
class _Trials:
    """Runs the master, or a plan of it, on the CPU before there is any bundle."""

    master: Master
    scorer: Scorer
    backend: Backend

    def __call__(self, plan: Plan | None, samples: Sequence[Sample]) -> list[Result]:
        request = BuildRequest("int8" if plan else "fp32", self.scorer.camera.deep)
        route = self.backend.routes(request)[0]
        graph = graphs.derive(self.master, route.graph, request.precision, self.scorer.camera, plan)
        return self.scorer.run(self.backend, self.backend.compile(graph, route, request), samples)


def _class_names(master: Master, dataset: Dataset | None) -> tuple[str, ...]:
    if master.names:
        return master.names
    if dataset and dataset.names and len(dataset.names) == master.network.classes:
        log.info("the model names no classes, so they are taken from the dataset, in its order")
        return dataset.names
    return tuple(f"class{index}" for index in range(master.network.classes))


def _quantize(
    trials: _Trials, dataset: Dataset, options: ExportOptions
) -> tuple[Plan, dict[str, Any]]:
    master, train = trials.master, shuffled(dataset.train)
    groups = place(master.graph)
    if not any(group.tensors for group in groups):
        raise OrbitrtError("the model has no convolutions that could run in INT8: export as fp16")
    count = min(_CALIBRATION_IMAGES, (len(train) + 1) // 2)
    log.info("calibrating on %d training images", count)
    images = [sample.image for sample in train[:count]]
    statistics = observe(master.graph, groups, images, Preprocessor(master.network, options.camera))
    methods = METHODS if options.calibration == "auto" else (options.calibration,)
    plans = [statistics.plan(method) for method in track(methods, "choosing ranges")]
    if given := master.given_ranges:
        ranges = {
            group: max((given[name] for name in group.tensors if name in given), default=top)
            for group, top in plans[0].ranges.items()
        }
        plans.insert(0, replace(plans[0], method="the model's own ranges", ranges=ranges))

    others = train[count:][:_SEARCH_IMAGES] or train
    log.info("choosing the ranges and float layers on %d other training images", len(others))
    plan = search(plans, trials, others, options.limits, len(dataset.val))
    return plan, {
        "method": plan.method,
        "images": count,
        "int8_layers": sum(len(group.convolutions) for group in plan.ranges),
        "float_layers": [
            n for group in groups if group not in plan.ranges for n in group.convolutions
        ],
    }


def _golden_frames(master: Master, camera: Camera, dataset: Dataset | None) -> list[np.ndarray]:
    """Frames that already fit the input, so that no backend's resize comes into the comparison."""
    height, width = master.network.height, master.network.width
    if dataset is None:  # blotches of every size, which reach every level of the head
        noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
        sides = 64 >> np.arange(_GOLDEN_FRAMES)
        return [cv2.resize(noise[:side, :side], (width, height)) for side in sides]
    frames = []
    # Frames with objects come first: empty sky says little about the box branch.
    samples = sorted(shuffled(dataset.train), key=lambda s: not (s.labels and len(s.labels.xyxy)))
    for sample in samples[:_GOLDEN_FRAMES]:
        image = read_image(sample.image)
        with naming(sample.image):
            image = camera.develop(image)
        box = fit(*image.shape[:2], height, width)
        frames.append(cv2.resize(image, (box.width, box.height)))
    return frames


def _write_variants(
    master: Master, options: ExportOptions, plan: Plan | None, frames: Sequence[np.ndarray]
) -> tuple[list[Variant], dict[str, bytes]]:
    """The variant asked for and each more precise one, with their graphs and golden outputs."""
    network, camera = master.network, replace(options.camera, pixel_format="image")

    def reference_outputs(graph: bytes) -> list[Outputs]:
        with closing(
            OnnxRuntime(optimise=False).open(graph, Settings(network, camera))
        ) as pipeline:
            return [pipeline.raw_outputs(frame) for frame in frames]

    fp32 = reference_outputs(graphs.derive(master, "gpu", "fp32", camera))
    variants, files = [], {_GOLDEN_FILE: golden.pack({f"{i}": f for i, f in enumerate(frames)})}
    for precision in track(_PRECISIONS[_PRECISIONS.index(options.precision) :], "writing graphs"):
        name, by_content, by_role = f"{precision}-{network.height}x{network.width}", {}, {}
        for role in graphs.roles(precision, camera):
            graph = graphs.derive(
                master, role, precision, camera, plan if precision == "int8" else None
            )
            if graph not in by_content:
                entry = by_content[graph] = Graph(
                    f"{name}/{role}.onnx", f"golden/{name}.{role}.npz"
                )
                files[entry.file] = graph
                outputs = reference_outputs(graph)
                files[entry.golden_outputs] = golden.record(network, precision, outputs, fp32)
                if precision == "fp32":  # the rewrites must be exact on this very model
                    golden.check(network, golden.record(network, precision, fp32, fp32), outputs)
            by_role[role] = by_content[graph]
        variants.append(Variant(name, precision, network, by_role))
    return variants, files


def _check(options: ExportOptions) -> None:
    if options.precision == "int8" and options.data is None:
        raise OrbitrtError("INT8 must be calibrated on images like those it will see: give --data")
    if options.calibration not in ("auto", *METHODS):
        raise OrbitrtError(f"unknown --calibration: give auto, {', '.join(METHODS)}")


def export(model: Path, out: Path, options: ExportOptions) -> Bundle:
    """Write a checked bundle with its engine to `out`, or raise and leave `out` as it was."""
    _check(options)
    require_replaceable(out)
    backend = choose_backend(options.backend)
    cpu = choose_backend(cpu_only=True) if backend.on_gpu else backend
    dataset = load_dataset(options.data).held_apart() if options.data else None
    master = load_master(model, options.size, options.names, options.layout)
    if master.camera and options.camera == Camera():
        options = replace(options, camera=master.camera)
    camera = options.camera
    network, names = master.network, _class_names(master, dataset)
    log.info("%s: %s", model.name, network.describe())
    if options.precision == "int8" and master.selects_boxes:
        raise OrbitrtError(
            f"{model}: its TopK or NMS cannot be cut off, and TensorRT fails INT8 builds that "
            "contain them: export the model without, or use --precision fp16"
        )

    plan = calibration = gate = None
    class_map = dataset.class_map(names, options.agnostic) if dataset else None
    scorer = Scorer(network, camera, class_map)
    if dataset is None:
        log.warning("no --data, so accuracy is NOT CHECKED; only golden frames are")
    else:
        trials = _Trials(master, scorer, cpu)
        gate = Gate(trials(None, dataset.val), options.limits)
        gate.require_working_reference()
        if options.precision == "int8":
            plan, calibration = _quantize(trials, dataset, options)

    variants, files = _write_variants(
        master, options, plan, _golden_frames(master, camera, dataset)
    )
    variants[0].calibration = calibration
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        created_by=f"orbitrt {orbitrt.__version__}",
        source_model={"name": model.name, "sha256": sha256(model.read_bytes())},
        names=names,
        camera=camera,
        golden_frames=_GOLDEN_FILE,
        default_variant=variants[0].name,
        variants=tuple(variants),
        files={name: sha256(content) for name, content in files.items()},
    )
    with replacing_folder(out) as staging:
        bundle = Bundle.write(staging, manifest, files)
        for variant in variants if gate else variants[:1]:
            is_default = variant is variants[0]
            slot = EngineSlot(bundle, variant, backend if is_default else cpu, camera)
            engine = build_engine(slot) if is_default else slot.build()
            if gate and dataset:
                results = scorer.run(slot.backend, engine.plan, dataset.val)
                variant.accuracy = pass_gate(slot, engine, gate, results, quiet=not is_default)
            if is_default:
                slot.store(engine)
        Bundle.write(staging, manifest, {})  # again, now with the accuracy records
    return Bundle(out, manifest)
