"""The variants flown under slower clocks, with and without the governor."""

import statistics
from functools import partial

from orbitrt.benchmarks.review.brief import Review
from orbitrt.benchmarks.review.flier import Flier
from orbitrt.benchmarks.review.report import Column, Obtained, Row, Table
from orbitrt.benchmarks.review.scenario import Dose, Scenario
from orbitrt.benchmarks.review.slowing import Slower
from orbitrt.hardware import orin
from orbitrt.hardware.timer import take_turns
from orbitrt.service.governor import cheaper_variants

_SHARES = (1.0, 0.85, 0.7, 0.6, 0.5, 0.4, 0.33, 0.25)
_SWEEP_FRAMES, _DOSE_FRAMES, _SETTLING_FRAMES, _SUDDEN_FRAMES = 30, 120, 15, 600
_TIGHT_DEADLINE, _SUDDEN_SHARE = 1.3, 0.5


def _all_at(share: float) -> dict[str, float]:
    return Dose(0, share, share, share).shares


class Mission:
    def __init__(self, review: Review, flier: Flier, slower: Slower) -> None:
        self._review, self._flier, self._slower = review, flier, slower
        first = review.bundle.variant()
        self.default = first.name
        self._ladder = [each.name for each in (first, *cheaper_variants(review.bundle, first))]
        turns = {name: partial(self._back_to_back, name) for name in self._ladder}
        with slower.to(_all_at(1)):
            self._usual_ms = [timing.p50_ms for timing in take_turns(turns, 3).values()]

    def _back_to_back(self, variant: str) -> list[float]:
        return self._flier.ask("back_to_back", variant, self._review.brief.frames(_SWEEP_FRAMES), 2)

    def _forgiving(self, variant: str) -> list[float]:
        """One stall of the machine's says nothing about the clocks, so it gets a second try."""
        times = self._back_to_back(variant)
        is_near = statistics.median(times) <= self._review.brief.deadline_ms < max(times)
        return min(times, self._back_to_back(variant), key=max) if is_near else times

    def columns(self, **headings: str) -> list[Column]:
        return [Column(key, heading, self._slower.obtained) for key, heading in headings.items()]

    def _accuracy_lost(self, used: dict[str, int]) -> float | None:
        """Each variant's score, weighted by the frames that it answered."""
        full, lost = self._review.accuracy(self.default), 0.0
        for name, count in used.items():
            if full is None or (score := self._review.accuracy(name)) is None:
                return None
            lost += (full - score) * count
        return lost / sum(used.values())

    def _lowest_on_orin(self, variant: str) -> str | None:
        target, deadline = self._review.brief.target, self._review.brief.deadline_ms
        for mhz in sorted({*(s for s in orin.GPU_STEPS_MHZ if s < target.gpu_mhz), target.gpu_mhz}):
            if (prediction := self._review.predict(variant, target.at(mhz))) is None:
                return None
            if prediction.high_ms <= deadline:
                return f"{mhz:g} MHz, {prediction.verdict(deadline)}"
        return "none"

    def sweep(self) -> tuple[Table, Table]:
        """Down through the clocks, each variant for as long as all its frames are in time."""
        review, checks = self._review, []
        rows: dict[str, Row] = {
            name: {"variant": name, "lowest_percent": "none", "worst_ms": None}
            for name in review.variants
        }
        alive = list(rows)
        for share in _SHARES:
            with self._slower.to(_all_at(share)) as reached:
                times = {
                    name: self._forgiving(name) for name in dict.fromkeys([self.default, *alive])
                }
            alive = [name for name in alive if max(times[name]) <= review.brief.deadline_ms]
            percent = 100 * max(reached.values())
            for name in alive:
                rows[name] |= {"lowest_percent": 100 * share, "worst_ms": max(times[name])}
            engine = 100 * self._usual_ms[0] / statistics.median(times[self.default])
            checks.append(
                {"asked_percent": 100 * share, "reached_percent": percent, "engine_percent": engine}
            )
        predicted = (
            []
            if review.predict(self.default, review.brief.target) is None
            else [Column("orin", f"Lowest GPU clock on {review.brief.target.name}", "predicted")]
        )
        for name, row in rows.items():
            row |= {"orin": self._lowest_on_orin(name), "map50_95": review.accuracy(name)}
        return (
            Table(
                "lowest clocks",
                "The lowest clocks that still meet the deadline",
                "This needs no assumption about dose. All clocks fall together, in steps down to "
                f"{100 * _SHARES[-1]:g}%, and all of {review.brief.frames(_SWEEP_FRAMES)} frames "
                f"must be in time, at the first try or the second. {review.about_accuracy}",
                [
                    Column("variant", "Variant"),
                    *self.columns(lowest_percent="Lowest clock %", worst_ms="Worst ms there"),
                    Column("map50_95", "mAP50-95", "measured"),
                    *predicted,
                ],
                list(rows.values()),
            ),
            Table(
                "slowdown",
                "The slowdown, checked",
                "Read back from the board."
                if review.board
                else (
                    "The process is stopped for part of every millisecond, and a plain loop is "
                    "timed in it."
                ),
                [
                    Column("asked_percent", "Clock asked for, %"),
                    Column("reached_percent", "Reached, %", "measured"),
                    Column("engine_percent", f"Speed of {self.default}, %", "measured"),
                ],
                checks,
            ),
        )

    def _both_ways(self, fixed_frames: int, governed_frames: int, deadline_ms: float) -> list[Row]:
        paced = partial(self._review.paced, self._flier, deadline_ms=deadline_ms)
        fixed, governed = paced(self.default, fixed_frames), paced(None, governed_frames)
        return [fixed | {"engine": "fixed"}, governed | {"engine": "governed"}]

    def _finished(self, rows: list[Row]) -> list[Row]:
        return [
            row | {"variants": ", ".join(row["used"]), "map_lost": self._accuracy_lost(row["used"])}
            for row in rows
        ]

    def _flight_columns(self) -> list[Column]:
        energy = {"joules": "J a frame"} if self._review.sensor else {}
        return self.columns(
            p50_ms="p50 ms",
            p99_ms="p99 ms",
            missed_percent="Missed %",
            rate_hz="Frames a second",
            **energy,
            map_lost="mAP given up",
            variants="Variants used",
        )

    def orin_at(self, dose: Dose) -> orin.Prediction | None:
        target = self._review.brief.target
        return self._review.predict(
            self.default, target.at(target.gpu_mhz * dose.gpu, target.memory_mhz * dose.memory)
        )

    def doses(self, scenario: Scenario) -> Table:
        review, rows, flown = self._review, [], dict[tuple[float, ...], list[Row]]()
        self._flier.ask("govern", self._ladder, self._usual_ms, review.brief.deadline_ms)
        for dose in scenario.points:
            if (clocks := tuple(dose.shares.values())) not in flown:
                with self._slower.to(dose.shares):
                    # Dose builds up over months, so the governor has long since settled.
                    self._flier.ask("settle", _SETTLING_FRAMES)
                    flown[clocks] = self._both_ways(
                        _DOSE_FRAMES, _DOSE_FRAMES, review.brief.deadline_ms
                    )
            about = {
                "krad": dose.krad,
                "years": scenario.years(dose),
                "clocks": " / ".join(f"{share:.0%}" for share in clocks),
            }
            prediction = self.orin_at(dose)
            fixed, governed = self._finished(flown[clocks])
            rows += [
                about | fixed | {"orin_ms": prediction and prediction.ms},
                about | governed | {"orin_ms": ""},
            ]
        basis: Obtained = "assumed" if scenario.basis == "assumption" else "given"
        columns = [
            Column("krad", "krad"),
            Column("engine", "Engine"),
            *([Column("years", "Years", basis)] if scenario.krad_a_year else []),
            Column("clocks", "CPU / GPU / memory", basis),
            *self._flight_columns(),
            *(
                [Column("orin_ms", f"ms on {review.brief.target.name}", "predicted")]
                if rows[0]["orin_ms"]
                else []
            ),
        ]
        source = (
            "an ASSUMPTION: no dose-to-clock curve has been published"
            if basis == "assumed"
            else "your test data"
        )
        energy = "" if review.sensor else " Energy was not measured: there is no sensor."
        return Table(
            "doses", "At each dose", f"“{scenario.name}” is {source}.{energy}", columns, rows
        )

    def sudden_fall(self) -> Table:
        deadline_ms = _TIGHT_DEADLINE * self._usual_ms[0]
        self._flier.ask("govern", self._ladder, self._usual_ms, deadline_ms)
        with self._slower.to(_all_at(_SUDDEN_SHARE)):
            rows = self._both_ways(_DOSE_FRAMES, _SUDDEN_FRAMES, deadline_ms)
        note = (
            f"The deadline is {deadline_ms:.3g} ms, {_TIGHT_DEADLINE:g} times the full-clock p50, "
            "and the clocks halve with no warning."
        )
        return Table(
            "sudden fall",
            "The governor under a tight deadline",
            note,
            [Column("engine", "Engine"), *self._flight_columns()],
            self._finished(rows),
        )
