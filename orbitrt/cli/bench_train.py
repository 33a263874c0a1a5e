from pathlib import Path
from typing import Annotated

from typer import Option

from orbitrt.errors import needs_extra


def bench_train(
    data: Annotated[Path, Option(help="A labelled dataset.")],
    peer_python: Annotated[Path, Option(help="The Python of Ultralytics' own environment.")],
    imgsz: Annotated[int, Option(min=32)] = 320,
    rounds: Annotated[int, Option(min=1)] = 2,
    out: Annotated[Path, Option(help="A folder for the workers' log.")] = Path("build/peer"),
) -> None:
    """Race Ultralytics' training against this one. `make bench-train` sets it up."""
    with needs_extra("export"):
        from orbitrt.benchmarks import training

    rates = training.compare(peer_python, data, imgsz, rounds, out)
    for name, rate in rates.items():
        print(f"{name}: {rate:.1f} images a second, measured")
    print(f"ratio: {rates['orbitrt'] / rates['Ultralytics']:.2f}x")
