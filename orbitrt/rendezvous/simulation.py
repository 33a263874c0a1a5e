"""The closed loop, from rendered frames to the arm's joints, and how near it came to the truth."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.encounters import RADII, RIG, SCRIPT, Encounter
from orbitrt.rendezvous.forecasting import Forecaster
from orbitrt.rendezvous.pilot import Mode, Pilot
from orbitrt.runtime.detections import Detections
from orbitrt.runtime.detector import Detector
from orbitrt.tracking.calibration import StereoRig, load_rig
from orbitrt.tracking.recordings import observe
from orbitrt.tracking.scene import Scene, Space

MEETS_WITHIN, WARNING_SECONDS = 0.02, 0.2
_FULL_EVERY, _PROFILE_STEPS = 10, 8
_PERIOD = 1 / SCRIPT.rate


@dataclass(frozen=True, eq=False)
class Sight:
    """What the cameras gave at one instant."""

    time: float
    frames: list[np.ndarray]
    found: list[Detections]
    space: Space


@dataclass(frozen=True, eq=False)
class Moment:
    """`states` are the arm's from this frame to the next, under the commands of earlier ones."""

    time: float
    space: Space
    mode: Mode
    states: np.ndarray


def calibrated_rig() -> StereoRig:
    with tempfile.NamedTemporaryFile("w") as file:
        print(RIG.calibration(), file=file, flush=True)
        return load_rig([Path(file.name)])


def sights(detector: Detector, encounter: Encounter) -> Iterator[Sight]:
    scene = Scene(calibrated_rig(), full_every=_FULL_EVERY, spheres=True)
    for time, frames in zip(SCRIPT.times.tolist(), encounter.frames(), strict=True):
        found, tracks = observe(detector, scene, time, frames)
        assert tracks.space is not None
        yield Sight(time, frames, found, tracks.space)


@dataclass(frozen=True, eq=False)
class Flown:
    """`grip` is when the pilot closed the hand, which it does once, and its true miss."""

    encounter: Encounter
    moments: list[Moment]
    grip: tuple[float, float] | None

    @property
    def has_met(self) -> bool:
        return self.grip is not None and self.grip[1] <= MEETS_WITHIN

    def position_errors(self) -> tuple[np.ndarray, int]:
        """Of each triangulated position from the nearest sphere, and how many were due."""
        errors, due, (near, far) = [], 0, SCRIPT.depths
        for moment in self.moments:
            true = self.encounter.paths.at(np.array([moment.time]))[0]
            is_due = np.array([near <= p[2] <= far and RIG.sees(p, RADII[0]) for p in true])
            apart = np.linalg.norm(moment.space.sightings.positions[:, None] - true, axis=2)
            errors += apart.min(1)[is_due[apart.argmin(1)]].tolist()
            due += int(is_due.sum())
        return np.array(errors), due

    def contact_error(self) -> float | None:
        """Of the last warning given at least 0.2 s before the contact. Infinite if none was."""
        if (true := self.encounter.contact_time) is None:
            return None
        for moment in reversed([m for m in self.moments if m.time <= true - WARNING_SECONDS]):
            near = moment.space.approaches
            if (wait := near.contact[near.first > 0].min(initial=np.inf)) < np.inf:
                return moment.time + float(wait) - true
        return np.inf


def fly_arm(
    encounter: Encounter,
    seen: Iterable[Sight],
    arm: Arm,
    forecaster: Forecaster,
    show: Callable[[Sight, Moment], None] | None = None,
) -> Flown:
    """The pilot is told where the target starts. All else it has from the cameras."""
    pilot = Pilot(arm, forecaster, encounter.paths.positions[0, 0], _PERIOD)
    moments, grip = [], None
    for sight in seen:
        states = pilot.state(sight.time + _PERIOD * np.arange(_PROFILE_STEPS) / _PROFILE_STEPS)
        moments.append(Moment(sight.time, sight.space, pilot.mode, states))
        if show:
            show(sight, moments[-1])
        if grip is None and pilot.mode == "gripped":
            true = encounter.paths.at(np.array([sight.time]))[0, 0]
            grip = sight.time, float(np.linalg.norm(arm.hand(states[0, 0]) - true))
        if grip and sight.time > (encounter.contact_time or 0):
            break
        pilot.step(sight.time, sight.space)
    return Flown(encounter, moments, grip)
