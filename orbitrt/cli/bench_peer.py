from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from orbitrt.cli import options
from orbitrt.errors import OrbitrtError, needs_extra

Weights = Annotated[Path, Argument(metavar="WEIGHTS", help="An Ultralytics .pt that you trust.")]
Labelled = Annotated[Path, Option(help="A labelled dataset.")]
PeerPython = Annotated[Path, Option(help="The Python of Ultralytics' own environment.")]


def bench_peer(
    weights: Weights,
    data: Labelled,
    peer_python: PeerPython,
    imgsz: Annotated[list[str], Option(metavar="HxW", help="May be given several times.")],
    retrained: Annotated[
        list[Path] | None, Option(help="A compressed bundle to race too; then its controls.")
    ] = None,
    rounds: Annotated[int, Option(min=1)] = 12,
    out: Path = Path("build/peer"),
) -> None:
    """Race Ultralytics' formats against this runtime. `make bench-peer` sets it up."""
    sizes = [options.parse_size(text) for text in imgsz]
    with needs_extra("export"):
        from orbitrt.benchmarks import peer
        from orbitrt.runtime.bundle import Bundle

    for bundle in retrained or ():
        network = Bundle.open(bundle).variant().network
        if (network.height, network.width) not in sizes:
            raise OrbitrtError(f"{bundle}: add --imgsz {network.height}x{network.width} to race it")
    for size in sizes:
        report = peer.compare(peer_python, weights, data, size, rounds, out, retrained or ())
        print(peer.describe(report), flush=True)


def bench_all(
    weights: Weights,
    data: Labelled,
    peer_python: PeerPython,
    only: Annotated[
        str, Option(help="Any of the parts, with commas.")
    ] = "python,http,running,making,training,others",
    out: Path = Path("build/peer"),
) -> None:
    """Time each command, Python call and HTTP route. `make bench-all` sets it up."""
    with needs_extra("export,render"):
        from orbitrt.benchmarks.survey import survey, table

    rows = survey(peer_python, weights, data, options.parse_list(only), out)
    print(table.as_markdown(rows), *(gaps := table.gaps(rows)), sep="\n")
    if gaps:
        raise Exit(1)
