"""`orbitrt compress`: run the search, then export its result through the gate."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from orbitrt.calibration.qdq import Plan
from orbitrt.compress.course import Request
from orbitrt.compress.journal import Journal, Step
from orbitrt.compress.measuring import Bench
from orbitrt.compress.search import Search
from orbitrt.compress.subject import prepare
from orbitrt.data.dataset import Dataset, load_dataset
from orbitrt.errors import GateError, OrbitrtError
from orbitrt.export.layers import layers_of_variant
from orbitrt.export.master import Master
from orbitrt.export.pipeline import ExportOptions, export
from orbitrt.files import replacing_folder, sha256
from orbitrt.runtime.bundle import Bundle, require_replaceable
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.engines import EngineSlot
from orbitrt.training.loop import join_team

log = logging.getLogger(__name__)

_OFFERS = 2


def _steps_folder(
    model: Path, dataset: Dataset, out: Path, options: ExportOptions, request: Request
) -> Path:
    """Named for all that shapes the steps, so that runs never mix. The gate's limits do not."""
    limits = replace(options.limits, max_drop=0, max_recall_drop=0)
    samples = [
        (s.image.name, s.image.stat().st_size, s.labels and s.labels.as_lists())
        for s in dataset.train
    ]
    models = [sha256(p.read_bytes()) for p in (model, Path(request.student or "")) if p.is_file()]
    identity = [models, samples, replace(options, data=None, smaller=(), limits=limits), request]
    out = out.resolve()
    return out.with_name(f"{out.name}-steps") / sha256(msgspec.json.encode(identity))[:8]


@contextmanager
def open_search(
    model: Path, out: Path, options: ExportOptions, request: Request
) -> Iterator[Search]:
    started = time.monotonic()
    if options.data is None:
        raise OrbitrtError("retraining needs images like those that it will see: give --data")
    if request.qat and options.precision != "int8":
        raise OrbitrtError(f"QAT prepares for INT8, not {options.precision}: leave it out")
    require_replaceable(out)
    dataset = load_dataset(options.data).held_apart()
    folder = _steps_folder(model, dataset, out, options, request)
    with join_team() as team:
        if team.size > 1:
            raise OrbitrtError(
                "compress times engines, so it runs alone: start it without torchrun"
            )
        yield Search(prepare(model, dataset, options, request, team), request, folder, started)


def candidates(journal: Journal, request: Request, max_drop: float) -> list[Step]:
    """The result; then, in case the gate refuses it, the fastest steps that kept their accuracy."""
    original, *steps = journal.steps
    if len(steps) > 1 and steps[-1].name == "QAT" and request.qat is None:
        after, before = steps[-1].figures, steps[-2].figures
        steps.pop(-1 if after.engine_map < before.engine_map - max_drop else -2)
    least = original.figures.float_map - max_drop
    kept = [step for step in steps[:-1] if step.figures.float_map >= least]
    offers = sorted(kept, key=lambda step: -step.figures.speedup)[:_OFFERS]
    return [*steps[-1:], *offers] if steps else [original]


def _speed(bundle: Bundle, bench: Bench) -> tuple[float, float]:
    variant = bundle.variant()
    if bench.orin:
        return bench.predicted(layers_of_variant(bundle, bundle.variant("fp32")))
    engine = EngineSlot(bundle, variant, bench.backend, bundle.manifest.camera).load()
    return bench.race(variant.network, engine.plan, Thresholds(bench.gate.limits.conf))


def deliver(
    search: Search, model: Path, out: Path, options: ExportOptions, request: Request
) -> Bundle:
    """Write `out` if the result meets the request. If not, say so, and offer the best bundle."""
    bench, best = search.subject.bench, search.folder / "best"
    result, *offers = candidates(search.journal, request, options.limits.max_drop)
    refusal = None
    # First the very plan that was timed: a search may leave layers in float, which costs speed.
    tries: list[tuple[Step, Callable[[Master], Plan] | None]] = [
        (step, bench.plan) for step in (result, *offers)
    ]
    if options.precision == "int8" and result.name != "QAT":
        tries.insert(1, (result, None))
    for step, planner in tries:
        file = search.folder / step.checkpoint if step.checkpoint else model
        try:
            bundle = export(file, best, options, bench.original, planner)
            break
        except GateError as error:
            log.warning("after %s, %s", step.name, error)
            refusal = refusal or str(error).rpartition(": ")[0]
    else:
        raise GateError(
            f"{refusal}, and no step gave a gain that it accepts: ask for less, or give more "
            f"--minutes or images. The steps are in {search.folder}"
        )
    speedup, ms = _speed(bundle, bench)
    how = (
        f"predicted for the engine on {request.target}"
        if bench.orin
        else "measured, frame to boxes"
    )
    found = f"{speedup:.2f}x the original engine's speed, {ms:.2f} ms ({how})"
    is_fast = speedup >= (request.speedup or 0) and ms <= (request.latency_ms or ms)
    # An earlier step may do if it is fast enough, but it lacks any step asked for by name.
    if not is_fast or (step is not result and not request.wants_only_speed):
        raise OrbitrtError(
            f"the target was not met ({refusal or 'it is too slow'}). The best that passes the "
            f"gate is {best}, at {found}: use that, or give more --minutes or images"
        )
    require_replaceable(out)  # again: in an hour, someone may have saved files there
    with replacing_folder(out) as staging:
        shutil.copytree(best, staging, dirs_exist_ok=True)
    shutil.rmtree(best)
    log.info("%s; its checkpoint is %s", found, file)
    return Bundle(out, bundle.manifest)
