"""Taking a course's steps within the time allowed. After a kill, it goes on where it was."""

import logging
import math
import time
from dataclasses import replace
from pathlib import Path

from orbitrt.calibration.qat import Simulation
from orbitrt.compress.course import Course, Move, Request, choose_course
from orbitrt.compress.edits import sparsified, with_activation
from orbitrt.compress.journal import Journal, Step
from orbitrt.compress.pruning import Pruner, PruningPlan
from orbitrt.compress.recovery import network_teacher
from orbitrt.compress.subject import Subject
from orbitrt.errors import OrbitrtError
from orbitrt.export.master import from_checkpoint
from orbitrt.files import write_file
from orbitrt.models import SUFFIX
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.training.loop import Regimen

log = logging.getLogger(__name__)

_RATE, _QAT_RATE = 0.002, 0.00005
_BATCHES_TO_WEIGH, _TRIES_TO_REACH = 8, 4
# In the time that it takes to measure one step: what each step needs beside its retraining,
# and what the export needs with its ranges given or still to be searched for.
_STEP_COST, _EXPORT_COST, _SEARCHING_EXPORT_COST = 2, 4, 15


class Search:
    def __init__(self, subject: Subject, request: Request, folder: Path, started: float) -> None:
        self.subject, self._request, self.folder = subject, request, folder
        self.journal = Journal.open(folder)
        self._started = started - self.journal.seconds

    def _save(self) -> None:
        self.journal.seconds = time.monotonic() - self._started
        self.journal.save(self.folder)

    def course(self) -> Course:
        journal, subject = self.journal, self.subject
        if journal.course is None:
            start = time.monotonic()
            figures = subject.bench.figures(subject.bench.original.master)
            journal.steps = [Step("original", None, 0, figures)]
            journal.metric, journal.obtained = subject.bench.gate.metric, subject.bench.obtained
            journal.seconds_to_measure = time.monotonic() - start
            journal.course = choose_course(
                *(self._request, subject.bench, subject.start, figures.latency_ms),
                is_untrained=subject.is_untrained,
            )
            self._save()
        return journal.course

    def _pruning_plan(self, checkpoint: Checkpoint, move: Move) -> PruningPlan:
        course, bench, school = self.course(), self.subject.bench, self.subject.school
        pruner = Pruner(checkpoint)
        pruner.weigh(school.batches(0, _BATCHES_TO_WEIGH), school.loss)
        if move.speedup is None:
            return pruner.plan(course.prices, course.ladder, share=move.share)[0]
        allowed = 1 / move.speedup
        for _ in range(_TRIES_TO_REACH):  # the prices only predict: a measured engine decides
            plan, predicted = pruner.plan(course.prices, course.ladder, time=allowed)
            measured = bench.speedup(from_checkpoint(plan.apply(checkpoint)))
            log.info("  %.2fx planned, %.2fx %s", 1 / predicted, measured, bench.obtained)
            if measured >= move.speedup or predicted > allowed:
                break
            allowed = predicted * min(measured / move.speedup, 0.98)
        return plan

    def preview(self) -> str:
        """The steps, and the channels that would go if all were removed at once."""
        moves, checkpoint = self.course().moves, self.subject.start
        lines = [f"{number}. {move}" for number, move in enumerate(moves, 1)]
        if pruning := [move for move in moves if move.kind == "prune"]:
            if moves[0].kind == "activation":
                checkpoint = with_activation(checkpoint, moves[0].activation, moves[0].share)
            lines.append(f"\n{self._pruning_plan(checkpoint, pruning[-1])}")
        return "\n".join(lines) or "no step is needed"

    def _changed(self, checkpoint: Checkpoint, move: Move, stem: str) -> Checkpoint:
        if move.kind == "activation":
            return with_activation(checkpoint, move.activation, move.share)
        if move.kind == "sparsify":
            return sparsified(checkpoint, move.share)
        if move.kind == "prune":
            plan = self._pruning_plan(checkpoint, move)
            write_file(self.folder / f"{stem}.txt", f"{plan}\n".encode())
            return plan.apply(checkpoint)
        return checkpoint

    def _allowance(self, moves: list[Move]) -> float:
        """The first move's share of the time that is left; 0 sets no limit."""
        if self._request.epochs:
            return 0
        spent, unit = time.monotonic() - self._started, self.journal.seconds_to_measure
        export = _EXPORT_COST if moves[-1].kind == "qat" else _SEARCHING_EXPORT_COST
        needed = spent + unit * (_STEP_COST * (len(moves) - 1) + 1 + export)
        left = 60 * self._request.minutes - needed
        if left < unit and len(self.journal.steps) == 1:
            raise OrbitrtError(
                f"measuring and exporting alone take about {math.ceil(needed / 60)} minutes here, "
                "which leaves no time to retrain: raise --minutes"
            )
        return max(left, unit) * moves[0].epochs / sum(move.epochs for move in moves)

    def _retrained(self, start: Checkpoint, move: Move, state: Path) -> tuple[Checkpoint, int]:
        subject, school = self.subject, self.subject.school
        steps = max(round(move.epochs * school.steps_an_epoch), 1)
        seconds = self.journal.allowance or math.inf
        regimen = Regimen(_RATE, steps, seconds, keeps_zeros=start.network.is_sparse)
        if move.kind != "qat":
            network, images = school.train(start.network, regimen, state, self._save)
            return replace(start, network=network), images
        # It learns to answer as it did before the rounding, which needs no labels.
        teacher = network_teacher(start.network, school.team.device)
        master = from_checkpoint(start)
        simulation, images = replace(school, has_labels=False, teacher=teacher).train(
            Simulation(start, master.graph, subject.bench.plan(master)),
            replace(regimen, rate=_QAT_RATE, mixed_precision=False),
            *(state, self._save),
        )
        return simulation.result(start, subject.images), images

    def take_steps(self) -> None:
        journal, subject, moves = self.journal, self.subject, self.course().moves
        for number, move in list(enumerate(moves, 1))[len(journal.steps) - 1 :]:
            log.info("step %d of %d: %s", number, len(moves), move)
            stem = f"{number}-{move.kind}"
            result, start, state = (
                self.folder / f"{stem}{part}{SUFFIX}" for part in ("", ".start", ".state")
            )
            if journal.allowance is None:
                last = journal.steps[-1].checkpoint
                checkpoint = Checkpoint.load(self.folder / last) if last else subject.start
                self._changed(checkpoint, move, stem).save(start)
                journal.allowance = self._allowance(moves[number - 1 :])
                self._save()
            checkpoint, images = self._retrained(Checkpoint.load(start), move, state)
            checkpoint.save(result)
            figures = subject.bench.figures(from_checkpoint(checkpoint))
            epochs = images / len(subject.school.examples.samples)
            journal.steps.append(Step(str(move), result.name, epochs, figures))
            journal.allowance = None
            self._save()
            start.unlink()
            state.unlink()
            log.info("  %.2fx, %s %.1f", figures.speedup, journal.metric, figures.engine_map)
        journal.draw_front(self.folder / "front.png")
