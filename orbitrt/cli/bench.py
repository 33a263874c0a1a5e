import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orbitrt.cli import options
from orbitrt.errors import OrbitrtError, needs_extra

log = logging.getLogger(__name__)


def bench(
    bundle: options.Bundle,
    out: Annotated[Path, Option(help="A folder for report.html and report.json.")] = Path(
        "build/bench"
    ),
    tid: Annotated[
        bool, Option("--tid", help="Under radiation: slower clocks, noise, flips.")
    ] = False,
    data: options.Data = None,
    agnostic: options.Agnostic = False,
    rate_hz: Annotated[float, Option(min=0.1, max=1000, help="The camera's.")] = 30,
    deadline_ms: Annotated[
        float | None, Option(min=0.01, help="[default: one frame's time]")
    ] = None,
    watts: Annotated[float | None, Option(min=0.01, help="The power budget.")] = None,
    frame: Annotated[
        str | None, Option(metavar="HxW", help="The camera's frame, if not the images' own size.")
    ] = None,
    target: options.Target = "orin-nano-15w",
    fit: options.OrinFit = None,
    scenario: Annotated[
        str | None,
        Option(help="With --tid: all-clocks (the default), cpu-only, or your TOML file."),
    ] = None,
    backend: options.Backend = "auto",
    effort: Annotated[float, Option(min=0.01, max=1000, help="Scales the number of frames.")] = 1,
) -> None:
    """Write a report: will it meet the deadline and the power budget, now and at end of mission?"""
    if scenario and not tid:
        raise OrbitrtError("--scenario is for --tid: add that")
    size = options.parse_size(frame, "--frame") if frame else None
    with needs_extra("eval"):
        from orbitrt.benchmarks.review import dose, latency, page
        from orbitrt.benchmarks.review.brief import Brief, open_review
        from orbitrt.benchmarks.review.scenario import Scenario
    from orbitrt.hardware.orin import Fit, target_named

    brief = Brief(
        rate_hz, deadline_ms or 1e3 / rate_hz, watts, target_named(target), Fit.load(fit), effort
    )
    mission = Scenario.load(scenario or "all-clocks") if tid else None
    out.mkdir(parents=True, exist_ok=True)
    with open_review(bundle, brief, data, size, backend, agnostic=agnostic) as review:
        report = dose.measure(review, mission) if mission else latency.measure(review)
    page.write(report, out)
    for verdict in report.verdicts:
        print(verdict)
    log.info("wrote %s", out / "report.html")


def compare(
    before: Annotated[Path, Argument(help="A report.json, or its folder.")],
    after: Annotated[Path, Argument(help="Another.")],
) -> None:
    """Print what differs between two reports of `orbitrt bench`."""
    from orbitrt.benchmarks.review.report import Report, differences

    print("\n".join(differences(Report.load(before), Report.load(after))))
