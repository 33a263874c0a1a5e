"""`orbitrt campaign`: faults, bit flips, a soak and the overheads, on a service of its own."""

import itertools
import logging
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orbitrt.benchmarks.campaign import faults, flips, overhead, soak
from orbitrt.benchmarks.campaign.trial import Trial
from orbitrt.benchmarks.findings import Finding, require_parts, write_measured
from orbitrt.errors import FrameError
from orbitrt.runtime.bundle import Bundle
from orbitrt.runtime.frames import read_sources
from orbitrt.shipped.scenes import unpacked_scenes

log = logging.getLogger(__name__)

_FRAMES = 16


@dataclass(frozen=True)
class Plan:
    parts: tuple[str, ...]
    repeats: int
    flips: int
    frames: int
    variant: str | None = None
    seed: int = 1


def _frames(source: Path | None) -> list[np.ndarray]:
    if source is None:
        with unpacked_scenes() as scenes:  # golden frames are never validation images
            return _frames(scenes / "images/val")
    frames = []
    for frame in itertools.islice(read_sources([source]), _FRAMES):
        if isinstance(frame, FrameError):
            raise frame
        frames.append(frame.pixels)
    return frames


def run_campaign(bundle: Path, source: Path | None, plan: Plan, out: Path) -> list[Finding]:
    """All that it damages is in a temporary copy."""
    parts = {
        "faults": lambda trial: faults.measure(trial, plan.repeats),
        "flips": lambda trial: flips.measure(trial, plan.flips, plan.seed),
        "soak": lambda trial: soak.measure(trial, plan.frames),
        "overhead": overhead.measure,
    }
    require_parts(plan.parts, parts)
    variant, frames = Bundle.open(bundle).variant(plan.variant).name, _frames(source)
    findings: list[Finding] = []
    for part in plan.parts:
        log.info("%s...", part)
        with tempfile.TemporaryDirectory(prefix="orbitrt-campaign-") as folder:
            copy = shutil.copytree(bundle, Path(folder, "bundle"))
            findings += parts[part](Trial(copy, variant, frames))
    write_measured(out / "campaign.json", variant=variant, findings=findings)
    return findings
