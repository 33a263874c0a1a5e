import logging
from pathlib import Path
from typing import Annotated

from typer import Option

from orbitrt.cli import options
from orbitrt.errors import OrbitrtError

log = logging.getLogger(__name__)


def evaluate(
    bundle: options.Bundle,
    data: Annotated[Path, Option(help=options.DATA_HELP)],
    agnostic: options.Agnostic = False,
    json: Annotated[Path | None, Option(help="Write the figures to this file.")] = None,
    plots: Annotated[Path, Option(help="A folder for the curves and confusion matrix.")] = Path(
        "build/eval"
    ),
    conf: options.Conf = 0.25,
    iou: options.Iou = 0.7,
    tile: options.Tile = False,
    bit_depth: options.BitDepth = None,
    pixel_format: options.PixelFormat = None,
    variant: options.Variant = None,
    backend: options.Backend = "auto",
) -> None:
    """Score an engine on a dataset's validation images."""
    from orbitrt.calibration.gate import Gate, Limits
    from orbitrt.data.dataset import load_dataset
    from orbitrt.data.plots import save_plots
    from orbitrt.data.scoring import SCORING, Result, detect_all
    from orbitrt.files import write_file
    from orbitrt.runtime.bundle import to_json
    from orbitrt.runtime.detector import Detector

    limits, dataset = Limits(conf=conf), load_dataset(data)

    def run(which: str | None) -> tuple[list[Result], tuple[str, ...], dict[str, str]]:
        with Detector(
            bundle,
            min(SCORING.conf, conf),
            iou,
            tile=tile,
            bit_depth=bit_depth,
            pixel_format=pixel_format,
            variant=which,
            backend=backend,
        ) as detector:
            class_map = dataset.class_map(detector.names, agnostic)
            names = ("object",) if class_map is None else detector.names
            about = {"variant": detector.variant.name, "backend": detector.backend}
            return detect_all(detector, dataset.val, class_map), names, about

    results, names, about = run(variant)
    gate = Gate(results if dataset.labelled else run("fp32")[0], limits)
    scores = gate.score(results)
    if not scores.boxes():
        raise OrbitrtError(f"{data}: there is no box to score against in {gate.scored_against}")
    summary = {**about, "scored_against": gate.scored_against, **scores.summary()}
    print(f"{about['variant']} on {about['backend']}, scored against {gate.scored_against}")
    print(scores)
    if json:
        write_file(json, to_json(summary))
    save_plots(scores, names, plots)
    log.info("curves and confusion matrix: %s", plots)
