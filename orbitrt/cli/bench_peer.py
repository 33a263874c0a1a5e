from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orbitrt.cli import options
from orbitrt.errors import OrbitrtError, needs_extra


def bench_peer(
    weights: Annotated[
        Path, Argument(metavar="WEIGHTS", help="An Ultralytics .pt that you trust.")
    ],
    data: Annotated[Path, Option(help="A labelled dataset.")],
    peer_python: Annotated[Path, Option(help="The Python of Ultralytics' own environment.")],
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
