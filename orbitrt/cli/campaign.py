from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from orbitrt.cli import options


def campaign(
    bundle: options.Bundle,
    out: Annotated[Path, Option(help="A folder for campaign.json.")] = Path("build/campaign"),
    source: Annotated[
        Path | None, Option(help="Frames with objects in them. [default: the scenes that ship]")
    ] = None,
    only: Annotated[
        str, Option(help="Any of the parts, with commas.")
    ] = "faults,flips,soak,overhead",
    repeats: Annotated[int, Option(min=1, max=1000, help="Of each kind of fault.")] = 20,
    flips: Annotated[int, Option(min=1, max=10**5, help="That must change the boxes.")] = 300,
    frames: Annotated[int, Option(min=100, max=10**8, help="For the soak.")] = 100_000,
    variant: options.Variant = None,
    seed: Annotated[int, Option(help="For the flips.")] = 1,
) -> None:
    """Start a service of its own on loopback, inject faults, and measure how it copes."""
    from orbitrt.benchmarks.campaign import Plan, run_campaign

    plan = Plan(options.parse_list(only), repeats, flips, frames, variant, seed)
    findings = run_campaign(bundle, source, plan, out)
    for finding in findings:
        print(finding)
    if not all(finding.met for finding in findings):
        raise Exit(1)
