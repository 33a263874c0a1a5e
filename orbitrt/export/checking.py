"""Building a bundle's engine and putting it through the gate. Needs neither torch nor ModelOpt."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from orbitrt.calibration.gate import Gate, Limits
from orbitrt.data.dataset import load_dataset
from orbitrt.data.samples import Sample
from orbitrt.data.scoring import SCORING, Result, detect_all
from orbitrt.export.building import build_engine
from orbitrt.runtime.backends import Backend, choose_backend
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.engines import Engine, EngineSlot
from orbitrt.runtime.network import Network
from orbitrt.runtime.pipeline import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scorer:
    """Runs any engine of one network over samples, through the runtime that flies."""

    network: Network
    camera: Camera
    class_map: np.ndarray | None

    def run(self, backend: Backend, plan: bytes, samples: Sequence[Sample]) -> list[Result]:
        with closing(backend.open(plan, Settings(self.network, self.camera, SCORING))) as pipeline:
            return detect_all(lambda frame: pipeline.submit(frame)(), samples, self.class_map)


def pass_gate(
    slot: EngineSlot, engine: Engine, gate: Gate, results: Sequence[Result], *, quiet: bool = False
) -> dict[str, Any]:
    """Refuse the engine, or put its accuracy into its record and return that."""
    verdict = gate.judge(results)
    if not quiet:
        log.info(
            "gate: %s against FP32 on %d validation images, scored against %s",
            slot.variant.name,
            len(results),
            verdict.record["scored_against"],
        )
        for check in verdict.checks:
            log.info("  %s", check)
    verdict.require_pass(
        f"{slot.variant.name} on {slot.backend.name}",
        "use a higher precision or more training images, or raise --max-drop / --max-recall-drop",
    )
    engine.record.accuracy = {"measured_on": engine.record.built_for, **verdict.record}
    return engine.record.accuracy


def score_smaller(
    slot: EngineSlot, engine: Engine, gate: Gate, results: Sequence[Result]
) -> dict[str, Any]:
    """A smaller input trades accuracy away on purpose, so it is measured and not refused."""
    verdict = gate.judge(results)
    check = verdict.checks[0]
    log.info("%s, not gated: %s %.2f", slot.variant.name, check.name, check.engine)
    engine.record.accuracy = {"measured_on": engine.record.built_for, **verdict.record}
    return engine.record.accuracy


def build_through_gate(slot: EngineSlot, data: Path, limits: Limits, *, agnostic: bool) -> Engine:
    """Build an existing bundle's engine, and gate it against FP32 run on this machine's CPU."""
    bundle, dataset = slot.bundle, load_dataset(data).held_apart()
    class_map = dataset.class_map(bundle.manifest.names, agnostic)
    scorer = Scorer(slot.variant.network, slot.camera, class_map)
    fp32 = replace(slot, variant=bundle.variant("fp32"), backend=choose_backend(cpu_only=True))
    reference = replace(scorer, network=fp32.variant.network)
    gate = Gate(reference.run(fp32.backend, fp32.build().plan, dataset.val), limits)
    gate.require_working_reference()
    engine = build_engine(slot)
    judge = pass_gate if slot.variant.network == fp32.variant.network else score_smaller
    judge(slot, engine, gate, scorer.run(slot.backend, engine.plan, dataset.val))
    return engine
