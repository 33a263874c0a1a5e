"""`orbitrt bench-capture`: the planner against scipy, the tracker's time, and the closed loop."""

import itertools
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import differential_evolution

from orbitrt.benchmarks.findings import Finding, require_parts, write_measured
from orbitrt.data.rendering.output import in_parallel
from orbitrt.hardware.timer import Timing, time_calls
from orbitrt.progress import track
from orbitrt.rendezvous import planning
from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.encounters import RIG, SCRIPT, Encounter
from orbitrt.rendezvous.forecasting import BASELINES, load_forecaster
from orbitrt.rendezvous.interception import intercept, meeting
from orbitrt.rendezvous.simulation import WARNING_SECONDS, calibrated_rig, fly_arm, sights
from orbitrt.rendezvous.trajectories import at_rest
from orbitrt.runtime.detector import Detector
from orbitrt.tracking.scene import Scene

_PLAN_MS, _PLAN_EXCESS, _TRACKING_MS, _POSITION_RMS, _MET_SHARE = 30, 0.02, 2, 0.0075, 0.95
_OBJECTS, _TRACKED_FRAMES = 100, 30


def scipys_duration(problem: planning.Problem) -> float:
    def costs(logarithms: np.ndarray) -> np.ndarray:
        durations = np.exp(logarithms.T)
        strains = problem.strains(durations)
        return np.where(strains <= 1, durations.sum(1), 100 + strains)

    bounds = [(np.log(planning.SHORTEST_SEGMENT), 2)] * 3
    search = {"popsize": 40, "maxiter": 400, "tol": 1e-5, "polish": False, "seed": 0}
    found = differential_evolution(costs, bounds, vectorized=True, updating="deferred", **search)
    return float(found.fun)


def _cases(arm: Arm, seed: int) -> dict[str, tuple[Any, planning.Problem]]:
    """Each kind of plan: what makes it, and the problem that it solves."""
    rng, paths = np.random.default_rng([seed, 2]), Encounter.seeded(seed).paths
    start, goal = map(at_rest, rng.uniform(-2, 2, (2, len(arm.home))) * rng.choice([1, 1, 0.2]))
    via = np.linspace(start[0], goal[0], 4)[1:3] + rng.normal(0, 0.2, (2, len(arm.home)))
    stirs = rng.uniform(-1, 1, (2, *start.shape)) * [[[0], [2], [5]], [[0], [0.7], [0]]]
    ends = {
        "from rest to rest": (start, goal, None),
        "through two midpoints": (start, goal, via),
        "between moving states": (start + stirs[0], goal + stirs[1], None),
    }
    cases: dict[str, tuple[Any, planning.Problem]] = {
        name: (partial(planning.plan, arm, *each), planning.Problem.between(arm, *each))
        for name, each in ends.items()
    }

    def course(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return paths.at(times)[:, 0], paths.velocities_at(times)[:, 0]

    chase = arm, at_rest(arm.home), course, float(SCRIPT.times[-1])
    if found := meeting(*chase):
        cases["to a moving target"] = partial(intercept, *chase), found[0]
    return cases


def _plans(seeds: range) -> list[Finding]:
    arm, rows = Arm.load(), dict[str, list[tuple[float, float]]]()
    for seed in track(seeds, "planning"):
        for name, (solve, problem) in _cases(arm, seed).items():
            found, best = solve(), scipys_duration(problem)
            if best < 100:  # or scipy found no plan either
                excess = found.duration / best - 1 if found else np.inf
                rows.setdefault(name, []).append((np.median(time_calls(solve, 3, 0)), excess))
    findings = []
    for name, pairs in rows.items():
        times, excesses = np.transpose(pairs)
        summary = (
            f"{len(pairs)} take {np.median(times):.1f} ms (median), {times.max():.1f} at worst; "
            f"they last {np.median(excesses):+.2%} on scipy's, {excesses.max():+.2%} at worst"
        )
        met = bool(times.max() < _PLAN_MS and excesses.max() <= _PLAN_EXCESS)
        figures = {"ms": times.tolist(), "excess": excesses.tolist()}
        findings.append(Finding(f"plans {name}", summary, met, figures))
    return findings


def time_tracking(seeds: range, objects: int) -> tuple[Timing, float]:
    """On synthetic boxes of small spheres at 2 to 3 m. Also gives how many got a range."""
    rig, camera, samples, ranged = calibrated_rig(), RIG.camera, [], []
    for seed in seeds:
        rng, scene = np.random.default_rng([seed, 3]), Scene(rig)
        starts = rng.uniform((-0.3, -0.5, 2), (0.8, 0.5, 3), (objects, 3))
        velocities = rng.normal(0, 0.05, starts.shape)
        for number, now in enumerate(SCRIPT.times[:_TRACKED_FRAMES].tolist()):
            boxes = []
            for _, shift in RIG.eyes:
                points = starts + now * velocities + shift
                corners = np.tile(points[:, :2], 2) + np.repeat([-0.02, 0.02], 2)
                pixels = camera.focal * corners / points[:, 2:] + np.tile(camera.extent / 2, 2)
                boxes.append(pixels + rng.normal(0, 0.3, pixels.shape))
            start = time.perf_counter()
            space = scene.update(now, (camera.height, camera.width), *boxes).space
            if space is not None and number > 5:  # from then on, all are screened
                samples.append((time.perf_counter() - start) * 1e3)
                ranged.append(len(space.positions))
    return Timing(tuple(samples)), float(np.mean(ranged))


def _tracking(seeds: range) -> list[Finding]:
    timing, ranged = time_tracking(seeds, _OBJECTS)
    summary = (
        f"{_OBJECTS} objects, of which {ranged:.0f} get a range, take "
        f"{timing.p50_ms:.2f} ms a frame at p50 and {timing.p99_ms:.2f} at p99"
    )
    return [Finding("tracking", summary, timing.p50_ms < _TRACKING_MS, {"p50_ms": timing.p50_ms})]


@cache
def _detector(bundle: Path, conf: float) -> Detector:
    return Detector(bundle, conf, tile=True, threads=1)


def _scene(bundle: Path, conf: float, seed: int) -> dict[str, Any]:
    """The cameras do not see the arm, so the baselines fly on the same sights."""
    arm, encounter = Arm.load(), Encounter.seeded(seed)
    seen = itertools.tee(sights(_detector(bundle, conf), encounter), 1 + len(BASELINES))
    forecasters = {"shipped": load_forecaster(), **BASELINES}
    flights = {
        name: fly_arm(encounter, its, arm, forecaster)
        for (name, forecaster), its in zip(forecasters.items(), seen, strict=True)
    }
    flown = flights["shipped"]
    (errors, due), states = flown.position_errors(), np.vstack([m.states for m in flown.moments])
    return {
        "seed": seed,
        "reachable": encounter.is_reachable(arm),
        "met": {name: each.has_met for name, each in flights.items()},
        "grip": flown.grip,
        "errors": errors.tolist(),
        "due": due,
        "contact_error": flown.contact_error(),
        "share_of_limits": float((np.abs(states[:, 1:]) / [arm.speeds, arm.accelerations]).max()),
    }


def _positions(rows: list[dict[str, Any]]) -> Finding:
    errors = np.concatenate([row.pop("errors") for row in rows])
    rms, due = float(np.sqrt(np.mean(errors**2))), sum(row["due"] for row in rows)
    summary = (
        f"{100 * rms:.2f} cm RMS (median {100 * np.median(errors):.2f}, worst "
        f"{100 * errors.max(initial=0):.1f}), in {len(errors)} of the {due} that were in view"
    )
    return Finding("positions", summary, rms < _POSITION_RMS, {"rms": rms})


def _contacts(rows: list[dict[str, Any]]) -> Finding:
    errors = np.abs([row["contact_error"] for row in rows if row["contact_error"] is not None])
    right, warned = int((errors <= 1 / SCRIPT.rate).sum()), errors[np.isfinite(errors)]
    summary = (
        f"{right} of {len(errors)} are right within a frame, {WARNING_SECONDS:g} s ahead (median "
        f"{1e3 * np.median(errors):.1f} ms, worst {1e3 * warned.max(initial=0):.0f}); "
        f"{len(errors) - len(warned)} had no warning by then"
    )
    return Finding("contact times", summary, right == len(errors), {"right": right})


def _captures(rows: list[dict[str, Any]]) -> Finding:
    reachable = [row for row in rows if row["reachable"]]
    collided = [row["met"]["shipped"] for row in reachable if row["contact_error"] is not None]
    met = {name: sum(row["met"][name] for row in reachable) for name in rows[0]["met"]}
    misses, used = (
        [row["grip"][1] for row in rows if row["grip"]],
        max(row["share_of_limits"] for row in rows),
    )
    summary = (
        f"{met['shipped']} of {len(reachable)} reachable targets met ({sum(collided)} of "
        f"{len(collided)} with a collision; by forecast: {met}); {len(misses)} grips, the worst "
        f"{100 * max(misses, default=0):.2f} cm off; at most {used:.1%} of a joint's limit"
    )
    is_met = met["shipped"] >= _MET_SHARE * len(reachable) and used <= 1
    return Finding("captures", summary, is_met, {"scenes": rows})


def measure(
    bundle: Path, parts: Sequence[str], seeds: range, conf: float, out: Path
) -> list[Finding]:
    def scenes(seeds: range) -> list[Finding]:
        rows = in_parallel(partial(_scene, bundle, conf), seeds, SCRIPT.frames)
        return [_positions(rows), _contacts(rows), _captures(rows)]

    known = {"plans": _plans, "tracking": _tracking, "scenes": scenes}
    require_parts(parts, known)
    findings = [finding for part in parts for finding in known[part](seeds)]
    write_measured(out / "capture.json", seeds=[seeds[0], seeds[-1]], findings=findings)
    return findings
