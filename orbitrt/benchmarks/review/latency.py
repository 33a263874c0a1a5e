"""The latency and power report."""

import logging
import statistics
import time
from contextlib import ExitStack
from functools import partial

from orbitrt.benchmarks.review import brief
from orbitrt.benchmarks.review.brief import MOST_MISSED_PERCENT, Review, orin_verdict, spread
from orbitrt.benchmarks.review.flier import Flier
from orbitrt.benchmarks.review.report import Column, Report, Row, Table, Verdict
from orbitrt.hardware.jetson import read_board
from orbitrt.hardware.timer import take_turns

log = logging.getLogger(__name__)

_ROUNDS, _FRAMES_A_ROUND, _WARM_UP_FRAMES, _STAGE_FRAMES, _PACED_FRAMES = 10, 40, 10, 40, 200
_SETTLE_SECONDS = 0.1  # the last variant's threads spin for a while after it stops
_VARIANT = Column("variant", "Variant")


def measured(**headings: str) -> list[Column]:
    return [Column(key, heading, "measured") for key, heading in headings.items()]


_SPREAD = measured(p50_ms="p50 ms", p99_ms="p99 ms", worst_ms="Worst ms")


def _start(review: Review, stack: ExitStack, variant: str) -> tuple[Flier, Row]:
    start = time.perf_counter()
    flier = stack.enter_context(review.flier([variant]))
    (first,) = flier.ask("back_to_back", variant, 1, 0)
    seconds = time.perf_counter() - start
    warm_up = [first, *flier.ask("back_to_back", variant, _WARM_UP_FRAMES - 1, 0)]
    return flier, {"cold_start_s": seconds, "warm_up_worst_ms": max(warm_up)}


def _back_to_back(review: Review, fliers: dict[str, Flier]) -> dict[str, Row]:
    clocks: dict[str, Row] = {}

    def turn(variant: str) -> list[float]:
        time.sleep(_SETTLE_SECONDS)
        samples = fliers[variant].ask(
            "back_to_back", variant, review.brief.frames(_FRAMES_A_ROUND), 5
        )
        board = read_board(brief.SYSTEM_ROOT) if review.backend.on_gpu else None
        if board and "GPU" in board.clocks:
            gpu, memory = (board.clocks.get(name) for name in ("GPU", "memory"))
            clocks[variant] = {
                "board_gpu_mhz": gpu and gpu.now_mhz,
                "board_memory_mhz": memory and memory.now_mhz,
            }
        return samples

    timings = take_turns({name: partial(turn, name) for name in fliers}, _ROUNDS)
    return {
        name: spread(timing.samples_ms) | clocks.get(name, {}) for name, timing in timings.items()
    }


def _flat_out(review: Review, flier: Flier, variant: str, count: int) -> tuple[float | None, float]:
    """Watts, and frames a second."""
    samples: list[float] = []
    watts = review.watts_while(lambda: samples.extend(flier.ask("back_to_back", variant, count, 0)))
    return watts, 1e3 / statistics.fmean(samples)


def _power(
    review: Review, fliers: dict[str, Flier], rows: dict[str, Row], paced: dict[str, Row]
) -> Table:
    note = f"{review.sensor.name}, averaged after the sensor has settled." if review.sensor else ""
    idle, table = review.watts_while(lambda: time.sleep(review.power_seconds)), []
    for variant, flier in fliers.items() if idle is not None else ():
        count = round(review.power_seconds * 1e3 / rows[variant]["p50_ms"]) + 1
        loads = {
            "back to back": _flat_out(review, flier, variant, count),
            f"{review.brief.rate_hz:g} Hz": (paced[variant]["watts"], paced[variant]["rate_hz"]),
        }
        for load, (total, rate) in loads.items():
            above = None if total is None or idle is None else total - idle
            figures = {"watts": total, "watts_above_idle": above}
            figures |= {
                "joules": total and total / rate,
                "joules_above_idle": above and above / rate,
            }
            table.append({"variant": variant, "load": load, **figures})
    columns = measured(
        watts="W",
        watts_above_idle="W above idle",
        joules="J a frame",
        joules_above_idle="J above idle",
    )
    return Table("power", "Power", note, [_VARIANT, Column("load", "Load"), *columns], table)


def power_verdict(
    review: Review, watts: float | None, published: tuple[float, float] | None
) -> Verdict:
    budget, target = review.brief.watts, review.brief.target.name
    of = f", against a budget of {budget:g} W" if budget else ""
    if watts is not None and review.board:
        outcome = "note" if not budget else "pass" if watts <= budget else "fail"
        return Verdict(
            outcome, "measured", f"At the camera's rate the module draws {watts:.1f} W{of}."
        )
    if published is None or review.board:
        return Verdict(
            "not measured",
            None,
            f"Power: there is no reading, and no published figure for {target}.",
        )
    low, high = published
    outcome = "note" if not budget else "likely" if high <= budget else "uncertain"
    text = (
        f"Power on {target} was not measured. Other engines, never idle, drew {low:g} to {high:g} "
        f"W{of}."
    )
    return Verdict(outcome, "published", text)


def _orin_table(review: Review) -> Table:
    fit = review.brief.fit
    rows = [
        {"variant": name, "ms": p.ms, "low_ms": p.low_ms, "high_ms": p.high_ms}
        | {
            "verdict": p.verdict(review.brief.deadline_ms),
            "extrapolated": ", ".join(p.extrapolated) or "no",
        }
        for name in review.variants
        if (p := review.predict(name, review.brief.target))
    ]
    headings = {
        "ms": "ms",
        "low_ms": "From",
        "high_ms": "To",
        "verdict": "Deadline",
        "extrapolated": "Extrapolated to",
    }
    note = (
        "The engine alone, with the clocks held up; at camera rates a free governor can double it. "
        f"Nine in ten predictions for models that the fit had not seen were within {fit.band:.0%} "
        f"({fit.band_for('int8'):.0%} for INT8)."
    )
    columns = [Column(key, heading, "predicted") for key, heading in headings.items()]
    return Table("orin", f"On {review.brief.target.name}", note, [_VARIANT, *columns], rows)


def measure(review: Review) -> Report:
    brief, default = review.brief, review.bundle.variant().name
    with ExitStack() as stack:
        log.info("timing %d variants", len(review.variants))
        started = {name: _start(review, stack, name) for name in review.variants}
        fliers = {name: flier for name, (flier, _) in started.items()}
        rows = _back_to_back(review, fliers)
        stages = {
            name: f.ask("stages", name, brief.frames(_STAGE_FRAMES)) for name, f in fliers.items()
        }
        paced = {name: review.paced(flier, name, _PACED_FRAMES) for name, flier in fliers.items()}
        power = _power(review, fliers, rows, paced)
        for name, (flier, start) in started.items():
            rows[name] |= start | {"peak_mb": flier.ask("peak_megabytes")}
    log.info("scoring them")
    for name, row in rows.items():
        row["map50_95"] = review.accuracy(name)

    flown = paced[default]
    verdicts = [
        Verdict(
            "pass" if flown["missed_percent"] < MOST_MISSED_PERCENT else "fail",
            "measured",
            f"On {review.machine}, {default} answers {flown['p50_ms']:.3g} ms after a frame is due "
            f"(p99 {flown['p99_ms']:.3g}), and {flown['missed_percent']:.1f}% of "
            f"{flown['frames']} frames miss.",
        )
    ]
    if prediction := review.predict(default, brief.target):
        verdicts.append(orin_verdict(prediction, brief.deadline_ms))
    verdicts.append(power_verdict(review, flown["watts"], brief.target.watts))

    def named(by_variant: dict[str, Row]) -> list[Row]:
        return [{"variant": name, **row} for name, row in by_variant.items()]

    extras = measured(
        map50_95="mAP50-95",
        warm_up_worst_ms="Warm-up, worst ms",
        cold_start_s="Cold start s",
        peak_mb="Peak MB",
    )
    tables = [
        Table(
            "paced",
            f"At the camera's {brief.rate_hz:g} Hz",
            "From when a frame was due to its boxes. A frame that is dropped counts as a miss.",
            [_VARIANT, *_SPREAD, *measured(missed_percent="Missed %", rate_hz="Frames a second")],
            named(paced),
        ),
        Table(
            "back to back",
            "Back to back",
            f"Frame to boxes, the variants taking turns. The first {_WARM_UP_FRAMES} frames are "
            "the "
            "warm-up. A cold start is from starting Python to the first boxes. "
            f"{review.about_accuracy}",
            [_VARIANT, *_SPREAD, *extras],
            named(rows),
        ),
        Table(
            "stages",
            "Stages",
            "Median ms.",
            [_VARIANT, *measured(**{s: s for s in stages[default]})],
            named(stages),
        ),
        power,
        _orin_table(review),
    ]
    question = (
        f"Will it answer each frame of a {brief.rate_hz:g} Hz camera within "
        f"{brief.deadline_ms:.3g} ms?"
    )
    return review.report("latency", question, verdicts, tables)
