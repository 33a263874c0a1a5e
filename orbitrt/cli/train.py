import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from orbitrt.cli import options
from orbitrt.errors import needs_extra

log = logging.getLogger(__name__)


def train(
    data: Annotated[Path, Option(help="A labelled dataset.")],
    out: Annotated[Path, Option(help="The run's folder. The same command resumes it.")],
    model: Annotated[
        str,
        Option(help="grbi, yolov8n, cs-yolov5; or fine-tune default, fast or a checkpoint."),
    ] = "grbi",
    imgsz: Annotated[str, Option(metavar="HxW")] = "640",
    epochs: Annotated[int, Option(min=1)] = 100,
    batch: Annotated[int, Option(min=2, help="Over all processes together.")] = 16,
    lr: Annotated[float, Option(min=0, help="The highest learning rate.")] = 0.002,
    seed: Annotated[int, Option(min=0)] = 0,
    without: Annotated[str, Option(help="Parts to switch off, with commas.")] = "",
    focal: Annotated[bool | None, Option(help="Focal loss. [default: as in the paper]")] = None,
    mosaic: Annotated[
        Literal["plain", "contrast", "off"] | None, Option(help="[default: as in the paper]")
    ] = None,
    grow_from: Annotated[
        float, Option(min=0.25, max=1, help="Start at this share of --imgsz, which is faster.")
    ] = 1.0,
    until: Annotated[int | None, Option(min=1, help="Pause after this epoch.")] = None,
    agnostic: Annotated[bool, Option("--agnostic", help="Merge all classes into one.")] = False,
    mono: Annotated[bool, Option("--mono", help="One input channel.")] = False,
    bit_depth: options.BitDepth = None,
    black_level: options.BlackLevel = 0,
    gamma: options.Gamma = 1.0,
    pixel_format: options.PixelFormat = None,
) -> None:
    """Train a detector, or fine-tune a checkpoint."""
    size = options.parse_size(imgsz)
    with needs_extra("export"):
        from orbitrt.runtime.camera import Camera
        from orbitrt.training import detector

    recipe = detector.Recipe(
        model=model,
        size=size,
        epochs=epochs,
        batch=batch,
        rate=lr,
        seed=seed,
        without=options.parse_list(without),
        focal=focal,
        mosaic=mosaic,
        grow_from=grow_from,
        agnostic=agnostic,
        mono=mono,
        camera=Camera.from_options(bit_depth, black_level, gamma, pixel_format),
    )
    checkpoint = detector.train(recipe, data, out, until)
    log.info("wrote %s: give it to `orbitrt export`", checkpoint)
