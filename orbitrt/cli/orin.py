from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from orbitrt.cli import options
from orbitrt.errors import needs_extra


def predict(
    model: Annotated[Path, Argument(help="A bundle, an ONNX file or a checkpoint.")],
    target: options.Target = "orin-nano-15w",
    precision: options.Precision = "int8",
    imgsz: options.InputSize = None,
    gpu_mhz: Annotated[float | None, Option(min=1, help="If not the mode's own.")] = None,
    memory_mhz: Annotated[float | None, Option(min=1, help="Likewise.")] = None,
    fit: options.OrinFit = None,
) -> None:
    """Predict an engine's time on an Orin Nano, with a band for the error."""
    from orbitrt.hardware import orin

    board, fitted = orin.target_named(target).at(gpu_mhz, memory_mhz), orin.Fit.load(fit)
    size = options.parse_size(imgsz) if imgsz else None
    model.stat()
    with needs_extra("export"):
        from orbitrt.benchmarks.orin.own import layers_of

        print(orin.predict(layers_of(model, size), precision, board, fitted))


def fit_orin(
    out: Annotated[Path, Option(help="The JSON file to write, for --fit.")],
    reports: Annotated[
        list[Path] | None,
        Argument(metavar="[REPORT]...", help="From `orbitrt bench` on your board."),
    ] = None,
    bundle: Annotated[list[Path] | None, Option(help="Each bundle that they timed.")] = None,
) -> None:
    """Fit the Orin predictor to the published latencies and to your own, and print its errors."""
    with needs_extra("export"):
        from orbitrt.benchmarks.orin import fitting, own, published
    from orbitrt.files import write_file
    from orbitrt.hardware.orin import Fit
    from orbitrt.runtime.bundle import to_json

    points = published.published_points()
    ours = own.measured_points(reports or (), bundle or ())
    fit = fitting.fit([*points, *ours], Fit.load().errors if ours else fitting.validate(points))
    write_file(out, to_json(fit))
    print(f"{len(points)} published points and {len(ours)} of yours; the band is {fit.band:.0%}")
    for held_out, predictors in fit.errors.items():
        for name, (median, worst_tenth) in predictors.items():
            print(
                f"by {held_out}, {name}: median error {median:.1%}, 90th percentile "
                f"{worst_tenth:.1%}"
            )
