import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from orbitrt.cli import options
from orbitrt.cli.exporting import export_options
from orbitrt.errors import OrbitrtError, needs_extra
from orbitrt.shipped import MODELS

log = logging.getLogger(__name__)


def compress(
    model: options.Model = options.DEFAULT_MODEL,
    data: options.Data = None,
    out: options.Out = None,
    speedup: Annotated[float | None, Option(help="Against the original's own engine.")] = None,
    latency_ms: Annotated[float | None, Option(help="Or a time from frame to boxes.")] = None,
    target: Annotated[
        str | None, Option(help="Aim at an Orin's predicted speed, such as orin-nano-15w's.")
    ] = None,
    fit: options.OrinFit = None,
    minutes: Annotated[float, Option(help="The most that it all may take.")] = 60,
    epochs: Annotated[float | None, Option(help="Retrain this long, whatever the time.")] = None,
    plan: Annotated[bool, Option("--plan", help="Print the steps and channels; stop.")] = False,
    prune: Annotated[float | None, Option(help="Remove this share of the channels.")] = None,
    activation: Annotated[
        Literal["silu", "hardswish", "relu"] | None, Option(help="In place of SiLU.")
    ] = None,
    sparsity: Annotated[float | None, Option(help="Zero this share of the weights.")] = None,
    qat: Annotated[bool | None, Option(help="End with quantization-aware training.")] = None,
    multiple: Annotated[
        int | None, Option(min=2, help="Of pruned widths. [default: as suits the backend]")
    ] = None,
    student: Annotated[
        str | None, Option(help="Distil into yolov8n, grbi, cs-yolov5 or a checkpoint.")
    ] = None,
    control: Annotated[
        bool, Option("--control", help="Only retrain, to see what --epochs alone would give.")
    ] = False,
    batch: Annotated[int, Option(min=2)] = 16,
    seed: Annotated[int, Option(min=0)] = 0,
    precision: options.Precision = "int8",
    imgsz: options.InputSize = None,
    smaller: options.Smaller = None,
    max_drop: options.MaxDrop = 1.0,
    max_recall_drop: options.MaxRecallDrop = 2.0,
    conf: options.Conf = 0.25,
    agnostic: options.Agnostic = False,
    backend: options.Backend = "auto",
    bit_depth: options.BitDepth = None,
    black_level: options.BlackLevel = 0,
    gamma: options.Gamma = 1.0,
    pixel_format: options.PixelFormat = None,
    names: options.Names = None,
    layout: options.Layout = None,
) -> None:
    """Prune and retrain a model to a measured speed, and export it through the gate."""
    chosen = export_options(locals())
    with needs_extra("export"):
        from orbitrt.compress.course import Request
        from orbitrt.compress.pipeline import deliver, open_search
        from orbitrt.export import shipped
        from orbitrt.hardware.orin import Fit

    request = Request(
        speedup=speedup,
        latency_ms=latency_ms,
        prune=prune,
        activation=activation,
        sparsity=sparsity,
        qat=qat,
        multiple=multiple,
        student=student,
        control=control,
        target=target,
        fit=Fit.load(fit) if target else None,
        minutes=minutes,
        epochs=epochs,
        batch=batch,
        seed=seed,
    )
    if model in MODELS and data is None and not request.is_only_qat:
        raise OrbitrtError(
            "the scenes that ship are too few to retrain on: give --data, "
            "such as a folder from `orbitrt render --imgsz 320 --count 5000`"
        )
    out = out or Path("build", precision)
    with shipped.resolve(model, data) as (file, data):
        chosen = replace(chosen, data=data)
        with open_search(file, out, chosen, request) as search:
            if plan:
                print(search.preview())
                return
            search.take_steps()
            print(search.journal.table(), flush=True)
            deliver(search, file, out, chosen, request)
    log.info("wrote %s: try `orbitrt detect %s IMAGE`", out, out)
