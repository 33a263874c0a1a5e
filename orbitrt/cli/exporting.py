"""What `export` and `compress` make of the options that they share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from orbitrt.cli import options
from orbitrt.errors import needs_extra
from orbitrt.heap import collect_seldom

if TYPE_CHECKING:
    from orbitrt.export.pipeline import ExportOptions


def export_options(given: Mapping[str, Any]) -> "ExportOptions":
    """From a command's arguments, by name. Mistakes are found before torch takes time to load."""
    size = options.parse_size(given["imgsz"]) if given["imgsz"] else None
    smaller = tuple(options.parse_size(each, "--smaller") for each in given["smaller"] or ())
    options.require_model(given["model"])
    collect_seldom()
    with needs_extra("export"):
        from orbitrt.calibration.gate import Limits
        from orbitrt.export.pipeline import ExportOptions
        from orbitrt.runtime.camera import Camera

    camera = (given[name] for name in ("bit_depth", "black_level", "gamma", "pixel_format"))
    return ExportOptions(
        size=size,
        smaller=smaller,
        camera=Camera.from_options(*camera),
        limits=Limits(given["max_drop"], given["max_recall_drop"], given["conf"]),
        calibration=given.get("calibration", "auto"),
        names=options.parse_list(given["names"] or "") or None,
        **{name: given[name] for name in ("precision", "agnostic", "backend", "layout")},
    )
