"""The steps that will reach a speed, chosen by timing engines on the backend."""

import logging
import math
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from orbitrt.compress.edits import silu_values, with_activation
from orbitrt.compress.measuring import Bench
from orbitrt.compress.pruning import Ladder, Pruner
from orbitrt.compress.work import Prices, fit_prices
from orbitrt.errors import OrbitrtError
from orbitrt.export.master import from_checkpoint
from orbitrt.hardware.orin import Fit
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import Activation

log = logging.getLogger(__name__)

# TensorRT pads INT8 tensors to 32 channels, so fewer save nothing.
_TENSORRT_LADDER = Ladder(32, 32)
_CPU_LADDERS = (Ladder(8, 8), Ladder(16, 8), Ladder(32, 8))
# Two timings of one engine differ by about this much.
_NOISE = 1.04
_MOST_GAIN_A_ROUND, _MOST_ROUNDS = 1.4, 4
# Nearer to the speed of the narrowest network, nothing of use is left.
_SHARE_OF_FLOOR = 0.85
_BRIEF_EPOCHS, _FINAL_EPOCHS, _QAT_EPOCHS = 5, 80, 5


@dataclass(frozen=True)
class Request:
    """A speed to reach, or single steps. What is None, the search chooses."""

    speedup: float | None = None
    latency_ms: float | None = None
    prune: float | None = None
    activation: Activation | None = None
    sparsity: float | None = None
    qat: bool | None = None
    multiple: int | None = None
    student: str | None = None
    control: bool = False
    target: str | None = None
    fit: Fit | None = None
    minutes: float = 60
    epochs: float | None = None
    batch: int = 16
    seed: int = 0

    @property
    def wants_only_speed(self) -> bool:
        return bool(self.speedup or self.latency_ms) and not (self.sparsity or self.qat)

    @property
    def is_only_qat(self) -> bool:
        return not (self._changes_the_network or self.control)

    @property
    def _changes_the_network(self) -> bool:
        steps = self.speedup, self.latency_ms, self.prune, self.sparsity, self.student
        return any(steps) or self.activation not in (None, "silu")

    def __post_init__(self) -> None:
        goals = [goal for goal in (self.speedup, self.latency_ms, self.prune) if goal is not None]
        if len(goals) > 1:
            raise OrbitrtError("give one of --speedup, --latency-ms and --prune")
        if self.control and (self._changes_the_network or not self.epochs):
            raise OrbitrtError("--control only retrains: give it --epochs, and no other step")
        if not goals and self.is_only_qat and not self.qat:
            raise OrbitrtError(
                "give --speedup, --latency-ms, --prune, --activation, --sparsity or --qat"
            )
        bounds = {
            "speedup": (1, 1000),
            "latency_ms": (0, 1e6),
            "prune": (0, 1),
            "sparsity": (0, 1),
            "minutes": (0, 1e6),
            "epochs": (0, 1e6),
        }
        for name, (low, high) in bounds.items():
            if (value := getattr(self, name)) is not None and not low < value < high:
                option = name.replace("_", "-")
                raise OrbitrtError(f"--{option} is {value:g}: give over {low} and under {high:.0f}")


class Move(msgspec.Struct):
    """A change, and the retraining after it. `epochs` is also its share of the time."""

    kind: Literal["distil", "retrain", "activation", "prune", "sparsify", "qat"]
    epochs: float = _BRIEF_EPOCHS
    activation: Activation = "silu"
    share: float = 1.0
    speedup: float | None = None

    def __str__(self) -> str:
        return {
            "distil": "distil",
            "retrain": "retrain",
            "activation": f"{self.activation} for {self.share:.0%} of SiLU",
            "prune": f"prune to {self.speedup:.2f}x" if self.speedup else f"prune {self.share:.0%}",
            "sparsify": f"zero {self.share:.0%} of the weights",
            "qat": "QAT",
        }[self.kind]


class Course(msgspec.Struct):
    moves: list[Move]
    prices: Prices = (0, 1, 1)
    """In the original's latencies."""
    ladder: Ladder = _TENSORRT_LADDER


def _speed(bench: Bench, checkpoint: Checkpoint, what: str) -> float:
    speedup = bench.speedup(from_checkpoint(checkpoint))
    log.info("  %s: %.2fx", what, speedup)
    return speedup


def _choose_activation(bench: Bench, start: Checkpoint, now: float, goal: float) -> Move | None:
    """The mildest change that is enough, or else the fastest, if it pays at all."""
    best, speed = None, now
    kinds: tuple[Activation, ...] = ("relu",) if bench.aims_at_a_gpu else ("hardswish", "relu")
    for kind in kinds if now < goal and silu_values(start) else ():
        measured = _speed(bench, with_activation(start, kind), f"{kind} everywhere")
        if measured >= goal:
            share = min(_NOISE * (1 - now / goal) / (1 - now / measured), 1)
            part = _speed(bench, with_activation(start, kind, share), f"{kind} for {share:.0%}")
            return Move("activation", activation=kind, share=share if part >= goal else 1)
        if measured > speed * _NOISE:
            best, speed = Move("activation", activation=kind), measured
    return best


def _price_work(
    bench: Bench, start: Checkpoint, now: float, multiple: int | None
) -> tuple[Prices, Ladder, float]:
    """What work costs here, the finest widths that run well, and the most that pruning can give."""
    pruner = Pruner(start)
    usual = (_TENSORRT_LADDER,) if bench.aims_at_a_gpu else _CPU_LADDERS
    ladders = (Ladder(multiple, multiple),) if multiple else usual
    least = pruner.widths.clip(max=ladders[0].least)
    half = np.maximum(pruner.widths // 2 // least * least, least)
    is_fine = pruner.work.cells_by_group > np.median(pruner.work.cells_by_group)
    # Large maps mostly move values and small ones mostly multiply, which tells the prices apart.
    probes = {
        "large maps at half width": np.where(is_fine, half, pruner.widths),
        "small maps at half width": np.where(is_fine, pruner.widths, half),
        "every layer at its narrowest": least,
    }
    speeds = [now, *(_speed(bench, pruner.keeping(w).apply(start), k) for k, w in probes.items())]
    amounts = [pruner.work.at(widths) for widths in (pruner.widths, *probes.values())]
    prices = fit_prices(amounts, [1 / speed for speed in speeds])
    # For the same work, how much faster than predicted each ladder's widths run.
    gains, midway = dict.fromkeys(ladders, 1.0), (1 / now + 1 / speeds[-1]) / 2
    for each in ladders if len(ladders) > 1 else ():
        plan, predicted = pruner.plan(prices, each, time=midway)
        gains[each] = predicted * _speed(bench, plan.apply(start), f"widths in {each.multiple}s")
    ladder = next(each for each in ladders if gains[each] * _NOISE >= max(gains.values()))
    return prices, ladder, 1 / pruner.plan(prices, ladder)[1]


def _rounds(now: float, goal: float) -> list[Move]:
    count = min(math.ceil(math.log(goal / now, _MOST_GAIN_A_ROUND)), _MOST_ROUNDS)
    return [Move("prune", speedup=float(s)) for s in np.geomspace(now, goal, count + 1)[1:]]


def choose_course(
    request: Request, bench: Bench, start: Checkpoint, original_ms: float, *, is_untrained: bool
) -> Course:
    goal = request.speedup or (original_ms / request.latency_ms if request.latency_ms else 0)
    goal *= _NOISE
    course, swap, now = Course([Move("retrain")] if request.control else []), None, 1.0
    if goal or request.prune:
        log.info("%s speeds on %s", bench.obtained, request.target or bench.backend.fingerprint())
        now = _speed(bench, start, "the student") if is_untrained else now
    if request.activation is None and goal:
        swap = _choose_activation(bench, start, now, goal)
    elif request.activation and request.activation != "silu":
        swap = Move("activation", activation=request.activation)
    if swap:
        start = with_activation(start, swap.activation, swap.share)
        now = bench.speedup(from_checkpoint(start))
    if first := swap or (Move("distil") if is_untrained else None):
        first.epochs = _FINAL_EPOCHS if is_untrained else _BRIEF_EPOCHS
        course.moves.append(first)

    if request.prune or (goal and now < goal / math.sqrt(_NOISE)):
        course.prices, course.ladder, floor = _price_work(bench, start, now, request.multiple)
        if goal > (most := max(_SHARE_OF_FLOOR * floor, now)):
            log.warning("the target is out of reach on this backend: aiming at %.2fx", most)
            goal = most
        course.moves += (
            [Move("prune", share=request.prune)] if request.prune else _rounds(now, goal)
        )
    if request.sparsity:
        course.moves.append(Move("sparsify", share=request.sparsity))
    if course.moves:
        course.moves[-1].epochs = _FINAL_EPOCHS
    wants_qat = bool(goal and course.moves) if request.qat is None else request.qat
    if wants_qat and bench.precision == "int8":
        course.moves.append(Move("qat", _QAT_EPOCHS))
    if request.epochs:
        total = sum(move.epochs for move in course.moves)
        for move in course.moves:
            move.epochs *= request.epochs / total
    return course
