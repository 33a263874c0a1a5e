"""The total-dose report, and its verdicts."""

import logging
from contextlib import ExitStack

from orbitrt.benchmarks.review import brief, robustness
from orbitrt.benchmarks.review.brief import MOST_MISSED_PERCENT, Review, orin_verdict
from orbitrt.benchmarks.review.latency import power_verdict
from orbitrt.benchmarks.review.mission import Mission
from orbitrt.benchmarks.review.report import Obtained, Report, Table, Verdict
from orbitrt.benchmarks.review.scenario import Scenario
from orbitrt.benchmarks.review.slowing import RealClocks, Slower, StopAndGo
from orbitrt.hardware.clocks import borrowed_clocks

log = logging.getLogger(__name__)


def _verdicts(
    review: Review, mission: Mission, obtained: Obtained, doses: Table, lowest: Table
) -> list[Verdict]:
    *_, fixed, governed = doses.rows
    keeps = [row["missed_percent"] < MOST_MISSED_PERCENT for row in (fixed, governed)]
    cost = f", giving up {governed['map_lost']:.1f} points of mAP" if governed["map_lost"] else ""
    percent = next(
        row["lowest_percent"] for row in lowest.rows if row["variant"] == mission.default
    )
    floor = "at no clock" if percent == "none" else f"down to {percent:g}% of the clocks"
    return [
        Verdict(
            "pass" if keeps[0] else "pass with the governor" if keeps[1] else "fail",
            obtained,
            f"At {fixed['krad']:g} krad (clocks at {fixed['clocks']}), on {review.machine}, "
            f"{mission.default} misses "
            f"{fixed['missed_percent']:.1f}% of frames. With the governor "
            f"{governed['missed_percent']:.1f}% miss{cost}.",
        ),
        Verdict(
            "note",
            obtained,
            f"Whatever the dose, {mission.default} meets the deadline there {floor}.",
        ),
    ]


def measure(review: Review, scenario: Scenario) -> Report:
    with ExitStack() as stack:
        clocks = stack.enter_context(borrowed_clocks(brief.SYSTEM_ROOT)) if review.board else None
        flier = stack.enter_context(review.flier(list(review.variants)))
        slower: Slower = RealClocks(clocks) if clocks else StopAndGo(flier)
        mission = Mission(review, flier, slower)
        log.info("looking for the lowest clocks")
        lowest, slowdown = mission.sweep()
        log.info("flying the scenario")
        doses, sudden = mission.doses(scenario), mission.sudden_fall()
    last, deadline = scenario.points[-1], review.brief.deadline_ms
    verdicts = _verdicts(review, mission, slower.obtained, doses, lowest)
    if prediction := mission.orin_at(last):
        verdicts.insert(1, orin_verdict(prediction, deadline, f" at {last.krad:g} krad"))
    verdicts.append(power_verdict(review, doses.rows[-1]["watts"], review.brief.target.watts))
    if scenario.basis == "assumption":
        verdicts.append(
            Verdict(
                "note",
                "assumed",
                "No dose-to-clock curve has been published. Give your own test data with "
                "--scenario.",
            )
        )
    if review.dataset is None:
        verdicts.append(
            Verdict("not measured", None, "Robustness to noise and flipped bits: give --data.")
        )
    log.info("adding noise, and flipping bits")
    years = f" ({scenario.years(last):g} years)" if scenario.krad_a_year else ""
    question = (
        f"Will it still answer a {review.brief.rate_hz:g} Hz camera within {deadline:.3g} ms "
        f"after {last.krad:g} krad{years}?"
    )
    return review.report(
        "dose", question, verdicts, [doses, lowest, sudden, *robustness.measure(review), slowdown]
    )
