"""`orbitrt capture`: one scene, as an animation, plots and a summary."""

import io
import math
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from orbitrt.files import write_file
from orbitrt.progress import track
from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.encounters import RADII, RIG, SCRIPT, Encounter
from orbitrt.rendezvous.forecasting import Forecaster
from orbitrt.rendezvous.simulation import Flown, Moment, Sight, fly_arm, sights
from orbitrt.runtime.bundle import to_json
from orbitrt.runtime.detector import Detector

_PANEL, _METRES = (640, 360), 3.4
_ARM, _SEEN, _TRUE, _WORDS = (40, 170, 255), (80, 220, 60), (150, 150, 150), (255, 255, 255)
_FRAME_MS, _LAST_FRAME_MS = 100, 2000


def _label(panel: np.ndarray, text: str) -> np.ndarray:
    panel[:26] //= 4
    cv2.putText(panel, text, (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, _WORDS, 1, cv2.LINE_AA)
    return panel


def _camera_view(sight: Sight, side: int) -> np.ndarray:
    panel = cv2.resize(sight.frames[side], _PANEL, interpolation=cv2.INTER_AREA)
    for box in (sight.found[side].xyxy * _PANEL[0] / RIG.camera.width).round().astype(int):
        cv2.rectangle(panel, box[:2].tolist(), box[2:].tolist(), _SEEN, 1)
    return _label(panel, f"{('left', 'right')[side]} camera")


def _plan_view(encounter: Encounter, arm: Arm, moment: Moment, axis: int, text: str) -> np.ndarray:
    """Depth runs to the right, and `axis` down."""
    panel, scale = np.full((*_PANEL[::-1], 3), 24, np.uint8), _PANEL[0] / _METRES

    def pixels(points: np.ndarray) -> np.ndarray:
        return (scale * (points[:, [2, axis]] + (0.15, 0.85 - 0.15 * (axis == 0)))).astype(np.int32)

    for centre in pixels(encounter.paths.at(np.array([moment.time]))[0]).tolist():
        cv2.circle(panel, centre, round(scale * RADII[0]), _TRUE, -1, cv2.LINE_AA)
    space = moment.space
    tips = pixels(space.positions + 0.5 * space.velocities)
    for start, tip in zip(pixels(space.positions).tolist(), tips.tolist(), strict=True):
        cv2.arrowedLine(panel, start, tip, _SEEN, 1, cv2.LINE_AA)
    for camera in pixels(np.array([[0, 0, 0], [RIG.baseline, 0, 0]])).tolist():
        cv2.drawMarker(panel, camera, _WORDS, cv2.MARKER_SQUARE, 8)
    links = pixels(arm.frames(moment.states[0, 0])[:, :3, 3])
    cv2.polylines(panel, [links], False, _ARM, 3, cv2.LINE_AA)
    return _label(panel, text)


def _as_png(figure: Figure) -> bytes:
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()


def _profiles(flown: Flown) -> tuple[np.ndarray, np.ndarray]:
    states = np.concatenate([moment.states for moment in flown.moments])
    return np.arange(len(states)) / len(flown.moments[0].states) / SCRIPT.rate, states


def _paths_plot(flown: Flown, arm: Arm) -> bytes:
    figure, (times, states) = Figure((10, 9), layout="constrained"), _profiles(flown)
    true, hand = flown.encounter.paths.at(times), arm.hand(states[:, 0])
    seen = np.vstack([np.insert(m.space.sightings.positions, 3, m.time, 1) for m in flown.moments])
    *panels, last = figure.subplots(4, sharex=True)
    for axis, (panel, name) in enumerate(zip(panels, ("right", "down", "ahead"), strict=True)):
        panel.plot(times, true[:, 0, axis], "k", label="the target")
        panel.plot(times, true[:, 1, axis], color="0.7", label="the other sphere")
        panel.plot(seen[:, 3], seen[:, axis], ".", color="C2", label="as triangulated")
        panel.plot(times, hand[:, axis], color="C1", label="the hand")
        panel.set_ylabel(f"{name}, m")
    panels[0].legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    last.semilogy(times, 100 * np.linalg.norm(hand - true[:, 0], axis=1), color="C1")
    last.set(xlabel="seconds", ylabel="hand to target, cm")
    return _as_png(figure)


def _joints_plot(flown: Flown, arm: Arm) -> bytes:
    figure, (times, states) = Figure((10, 8), layout="constrained"), _profiles(flown)
    panels, names = figure.subplots(3, sharex=True), [f"joint {n + 1}" for n in range(len(arm.low))]
    for order, (panel, unit) in enumerate(zip(panels, ("rad", "rad/s", "rad/s²"), strict=True)):
        panel.plot(times, states[:, order], label=names)
        panel.set_ylabel(unit)
    for panel, limits in zip(panels[1:], (arm.speeds, arm.accelerations), strict=True):
        panel.hlines(np.r_[limits, -limits], 0, times[-1], "0.5", ":")
    panels[0].legend(ncols=6, loc="lower center", bbox_to_anchor=(0.5, 1))
    panels[-1].set_xlabel("seconds")
    return _as_png(figure)


def _verdict(flown: Flown, is_reachable: bool) -> str:
    if flown.grip is not None:
        outcome = "met" if flown.has_met else "MISSED"
        time, miss = flown.grip
        return f"{outcome}: the hand closed at {time:.2f} s, {100 * miss:.2f} cm from the centre"
    truth = "though the target was within reach" if is_reachable else "and it was out of reach"
    return f"no capture: the pilot ended at '{flown.moments[-1].mode}', {truth}"


def show_capture(detector: Detector, arm: Arm, forecaster: Forecaster, seed: int, out: Path) -> str:
    """Write the files, and return a line that says how it ended."""
    encounter, pictures = Encounter.seeded(seed), list[Image.Image]()
    out.mkdir(parents=True, exist_ok=True)

    def show(sight: Sight, moment: Moment) -> None:
        above = _plan_view(encounter, arm, moment, 0, "from above: a kinematic simulation")
        beside = _plan_view(encounter, arm, moment, 1, f"{moment.time:.2f} s: {moment.mode}")
        rows = np.hstack([_camera_view(sight, side) for side in (0, 1)]), np.hstack([above, beside])
        picture = Image.fromarray(np.vstack(rows)[..., ::-1])
        pictures.append(picture.quantize(method=Image.Quantize.FASTOCTREE))

    seen = track(sights(detector, encounter), "flying", SCRIPT.frames)
    flown, gif = fly_arm(encounter, seen, arm, forecaster, show), io.BytesIO()
    lengths = [_FRAME_MS] * (len(pictures) - 1) + [_LAST_FRAME_MS]
    pictures[0].save(
        gif, "GIF", save_all=True, append_images=pictures[1:], duration=lengths, loop=0
    )
    errors, is_reachable = flown.position_errors()[0], encounter.is_reachable(arm)
    summary = {
        "obtained": "measured in a kinematic simulation",
        "seed": seed,
        "reachable": is_reachable,
        "met": flown.has_met,
        "grip": flown.grip and dict(zip(("time", "miss"), flown.grip, strict=True)),
        "position_rms": math.sqrt(np.mean(errors**2)) if len(errors) else None,
        "contact_time": encounter.contact_time,
        "contact_time_error": flown.contact_error(),
        "modes": [moment.mode for moment in flown.moments],
    }
    write_file(out / "capture.gif", gif.getvalue())
    write_file(out / "paths.png", _paths_plot(flown, arm))
    write_file(out / "joints.png", _joints_plot(flown, arm))
    write_file(out / "capture.json", to_json(summary))
    return _verdict(flown, is_reachable)
