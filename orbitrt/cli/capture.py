import logging
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from orbitrt.cli import options
from orbitrt.errors import needs_extra

log = logging.getLogger(__name__)

ArmFile = Annotated[Path | None, Option(help="A DH table as TOML. [default: the paper's arm]")]
Forecast = Annotated[
    str | None,
    Option(help="A file from `train-forecast`, constant-velocity or constant-acceleration."),
]
# Low, since a box in which no sphere's limb shows is dropped anyway.
_CONF = 0.03


def capture(
    bundle: options.Bundle,
    out: Annotated[Path, Option(help="For the animation, the plots and capture.json.")],
    seed: Annotated[int, Option(min=0, help="The scene. In even ones, two spheres collide.")] = 0,
    arm: ArmFile = None,
    forecast: Forecast = None,
    conf: options.Conf = _CONF,
    backend: options.Backend = "auto",
) -> None:
    """Simulate catching a sphere: rendered stereo frames, the engine, tracks, a plan, servoing."""
    from orbitrt.runtime.detector import Detector

    with needs_extra("render"):
        from orbitrt.rendezvous.arm import Arm
        from orbitrt.rendezvous.forecasting import load_forecaster
        from orbitrt.rendezvous.showing import show_capture

    loaded = Arm.load(arm), load_forecaster(forecast, backend)
    with Detector(bundle, conf, tile=True, backend=backend) as detector:
        print(show_capture(detector, *loaded, seed, out))
    log.info("wrote %s", out)


def train_forecast(
    out: Annotated[Path, Option(help="For each network as ONNX, and scores.json.")],
    arm: ArmFile = None,
    paths: Annotated[int, Option(min=10, max=10**6)] = 2500,
    epochs: Annotated[int, Option(min=1)] = 60,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Train a Transformer and a Transformer-KAN to forecast the arm, and score them."""
    with needs_extra("export"):
        from orbitrt.rendezvous import learning
        from orbitrt.rendezvous.arm import Arm

    scores, best = learning.train_forecast(Arm.load(arm), out, paths, epochs, seed)
    for name, score in scores.items():
        print(f"{name:22} Huber {score.huber:.5f}  RMSE {score.rmse:.4f} m  R² {score.r2:.4f}")
    print(f"best on the validation paths: {best}")


def bench_capture(
    bundle: options.Bundle,
    out: Annotated[Path, Option(help="A folder for capture.json.")] = Path("build/bench-capture"),
    only: Annotated[str, Option(help="Any of the parts, with commas.")] = "plans,tracking,scenes",
    scenes: Annotated[int, Option(min=1, max=10**5)] = 100,
    seed: Annotated[int, Option(min=0, help="Of the first scene.")] = 0,
) -> None:
    """Measure the planner, the tracker, and the closed loop over seeded scenes."""
    with needs_extra("render"):
        from orbitrt.benchmarks.capture import measure

    findings = measure(bundle, options.parse_list(only), range(seed, seed + scenes), _CONF, out)
    for finding in findings:
        print(finding)
    if not all(finding.met for finding in findings):
        raise Exit(1)
