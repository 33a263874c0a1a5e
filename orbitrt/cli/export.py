import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from orbitrt.cli import options
from orbitrt.cli.exporting import export_options

log = logging.getLogger(__name__)


def export(
    model: options.Model = options.DEFAULT_MODEL,
    out: options.Out = None,
    precision: options.Precision = "int8",
    data: options.Data = None,
    imgsz: options.InputSize = None,
    smaller: options.Smaller = None,
    max_drop: options.MaxDrop = 1.0,
    max_recall_drop: options.MaxRecallDrop = 2.0,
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
    names: options.Names = None,
    layout: options.Layout = None,
) -> None:
    """Turn a model into a checked bundle, and build its engine."""
    chosen = export_options(locals())
    from orbitrt.export import pipeline, shipped

    with shipped.resolve(model, data) as (file, data):
        bundle = pipeline.export(file, out or Path("build", precision), replace(chosen, data=data))
    log.info("wrote %s: try `orbitrt detect %s IMAGE`", bundle.folder, bundle.folder)
