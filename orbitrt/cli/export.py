import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from orbitrt.cli import options
from orbitrt.errors import needs_extra

log = logging.getLogger(__name__)

_DEFAULT = "default"


def export(
    model: Annotated[
        str, Argument(metavar="[MODEL]", help="ONNX, a checkpoint, or the model that ships.")
    ] = _DEFAULT,
    out: Annotated[
        Path | None, Option(help="The bundle's folder. [default: build/PRECISION]")
    ] = None,
    precision: Annotated[Literal["fp32", "fp16", "int8"], Option(case_sensitive=False)] = "int8",
    data: options.Data = None,
    imgsz: Annotated[
        str | None, Option(metavar="HxW", help="An input that fits the camera.")
    ] = None,
    max_drop: Annotated[float, Option(help="Points of mAP50-95 that may be lost.")] = 1.0,
    max_recall_drop: Annotated[float, Option(help="Points of recall that may be lost.")] = 2.0,
    conf: options.Conf = 0.25,
    agnostic: options.Agnostic = False,
    calibration: Annotated[
        str, Option(help="auto (tries each), max, percentile-99.99, percentile-99.999, entropy.")
    ] = "auto",
    backend: options.Backend = "auto",
    bit_depth: options.BitDepth = None,
    black_level: options.BlackLevel = 0,
    gamma: options.Gamma = 1.0,
    pixel_format: options.PixelFormat = None,
    names: Annotated[
        str | None, Option(help="Class names with commas, if the file has none.")
    ] = None,
    layout: Annotated[
        Literal["raw", "yolov5", "final", "best-class"] | None,
        Option(help="The output's layout, if the file does not show it."),
    ] = None,
) -> None:
    """Turn a model into a checked bundle, and build its engine."""
    size = options.parse_size(imgsz) if imgsz else None
    if model != _DEFAULT:
        Path(model).stat()  # a mistyped path should not wait for torch to load
    with needs_extra("export"):
        from orbitrt.calibration.gate import Limits
        from orbitrt.export import pipeline
        from orbitrt.runtime.camera import Camera

    chosen = pipeline.ExportOptions(
        precision=precision,
        data=data,
        size=size,
        camera=Camera.from_options(bit_depth, black_level, gamma, pixel_format),
        limits=Limits(max_drop, max_recall_drop, conf),
        agnostic=agnostic,
        calibration=calibration,
        backend=backend,
        names=options.parse_list(names or "") or None,
        layout=layout,
    )
    out = out or Path("build", precision)
    if model == _DEFAULT:
        bundle = pipeline.export_default(out, chosen)
    else:
        bundle = pipeline.export(Path(model), out, chosen)
    log.info("wrote %s: try `orbitrt detect %s IMAGE`", bundle.folder, bundle.folder)
