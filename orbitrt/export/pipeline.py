"""The steps of an export: read, quantize, write the graphs, build, gate."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import get_args

import orbitrt
from orbitrt.calibration.gate import Gate, Limits
from orbitrt.calibration.qdq import METHODS, Plan
from orbitrt.data.dataset import Dataset, load_dataset
from orbitrt.errors import OrbitrtError
from orbitrt.export.building import build_engine
from orbitrt.export.checking import Scorer, pass_gate, score_smaller
from orbitrt.export.layouts import Layout
from orbitrt.export.master import Master, load_master
from orbitrt.export.quantizing import Trials, carried, quantize, record_of
from orbitrt.export.sample import draw_sample
from orbitrt.export.variants import GOLDEN_FILE, golden_frames, make_variants
from orbitrt.files import replacing_folder, sha256
from orbitrt.runtime.backends import choose_backend, on_the_cpu
from orbitrt.runtime.bundle import (
    FORMAT_VERSION,
    Bundle,
    Manifest,
    require_replaceable,
)
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.engines import EngineSlot
from orbitrt.runtime.network import Precision

log = logging.getLogger(__name__)

_PRECISIONS: tuple[Precision, ...] = get_args(Precision)[::-1]


@dataclass(frozen=True)
class ExportOptions:
    precision: Precision = "int8"
    data: Path | None = None
    size: tuple[int, int] | None = None
    smaller: tuple[tuple[int, int], ...] = ()
    camera: Camera = field(default_factory=Camera)
    limits: Limits = field(default_factory=Limits)
    agnostic: bool = False
    calibration: str = "auto"
    backend: str = "auto"
    names: tuple[str, ...] | None = None
    layout: Layout | None = None


def _class_names(master: Master, dataset: Dataset | None) -> tuple[str, ...]:
    if master.names:
        return master.names
    if dataset and dataset.names and len(dataset.names) == master.network.classes:
        log.info("the model names no classes, so they are taken from the dataset, in its order")
        return dataset.names
    return tuple(f"class{index}" for index in range(master.network.classes))


def _camera(given: Camera, trained_for: Camera) -> Camera:
    """A checkpoint's own camera, in each setting that the user left at its default."""
    changes = {
        name: value for name, value in asdict(given).items() if value != getattr(Camera, name)
    }
    return replace(trained_for, **changes)


def _check(options: ExportOptions) -> None:
    if options.precision == "int8" and options.data is None:
        raise OrbitrtError("INT8 must be calibrated on images like those it will see: give --data")
    if options.calibration not in ("auto", *METHODS):
        raise OrbitrtError(f"unknown --calibration: give auto, {', '.join(METHODS)}")


def read_model(
    model: Path, options: ExportOptions, dataset: Dataset | None
) -> tuple[Master, tuple[str, ...], Camera]:
    master = load_master(model, options.size, options.names, options.layout)
    log.info("%s: %s", model.name, master.network.describe())
    return master, _class_names(master, dataset), _camera(options.camera, master.camera or Camera())


def _smaller_masters(model: Path, options: ExportOptions, master: Master) -> list[Master]:
    height, width = master.network.height, master.network.width
    for size in options.smaller:
        if size == (height, width) or size[0] > height or size[1] > width:
            raise OrbitrtError(f"--smaller is {size[0]}x{size[1]}: give less than {height}x{width}")
    sizes = sorted(set(options.smaller), reverse=True)
    return [load_master(model, size, options.names, options.layout) for size in sizes]


def export(
    model: Path,
    out: Path,
    options: ExportOptions,
    original: Trials | None = None,
    planner: Callable[[Master], Plan] | None = None,
) -> Bundle:
    """Write a checked bundle with its engine to `out`, or raise and leave `out` as it was.

    A model that was compressed is gated against its `original`, and any other against itself.
    A `planner` takes the place of the search for an INT8 plan.
    """
    _check(options)
    require_replaceable(out)
    backend = choose_backend(options.backend)
    cpu = on_the_cpu(backend)
    dataset = load_dataset(options.data).held_apart() if options.data else None
    master, names, camera = read_model(model, options, dataset)
    if options.precision == "int8" and master.selects_boxes:
        raise OrbitrtError(
            f"{model}: its TopK or NMS cannot be cut off, and TensorRT fails INT8 builds that "
            "contain them: export the model without, or use --precision fp16"
        )

    smaller = _smaller_masters(model, options, master)
    plan = gate = None
    class_map = dataset.class_map(names, options.agnostic) if dataset else None
    scorer = Scorer(master.network, camera, class_map)
    if dataset is None:
        log.warning("no --data, so accuracy is NOT CHECKED; only golden frames are")
    else:
        trials = Trials(master, scorer, cpu)
        reference = (original or trials)(None, dataset.val)
        gate = Gate(reference, options.limits, retrained=original is not None)
        gate.require_working_reference()
        if options.precision == "int8":
            plan = (
                planner(master)
                if planner
                else quantize(trials, dataset, options.calibration, options.limits)
            )

    frames = golden_frames(master, camera, dataset)
    precisions = _PRECISIONS[_PRECISIONS.index(options.precision) :]
    variants, files = make_variants(master, precisions, camera, plan, frames)
    variants[0].calibration = record_of(plan, master) if plan else None
    for each in smaller:
        its_plan = plan and carried(plan, master, each)
        more, more_files = make_variants(each, precisions[:1], camera, its_plan, frames)
        variants, files = variants + more, files | more_files
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        created_by=f"orbitrt {orbitrt.__version__}",
        source_model={"name": model.name, "sha256": sha256(model.read_bytes())},
        names=names,
        camera=camera,
        golden_frames=GOLDEN_FILE,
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
                is_whole = variant.network == master.network
                its_scorer, results = replace(scorer, network=variant.network), reference
                # Otherwise the reference was this very graph, on this backend.
                if original or is_default or not is_whole or variant.precision != "fp32":
                    results = its_scorer.run(slot.backend, engine.plan, dataset.val)
                if is_whole:
                    variant.accuracy = pass_gate(slot, engine, gate, results, quiet=not is_default)
                else:
                    variant.accuracy = score_smaller(slot, engine, gate, results)
            if is_default:
                slot.store(engine)
        Bundle.write(staging, manifest, {})  # again, now with the accuracy records
        if dataset:
            draw_sample(staging, dataset, options.limits.conf, backend.name)
    return Bundle(out, manifest)
