from pathlib import Path
from typing import Annotated

from typer import Option

from orbitrt.cli import options


def serve(
    bundle: options.Bundle,
    source: Annotated[
        list[str] | None,
        Option(
            metavar="SRC",
            help="A video, a folder to watch, /dev/video0, csi:0, gst:PIPELINE or ring:PATH. "
            "Twice for a synchronised pair.",
        ),
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file. These options override it.")] = None,
    port: Annotated[int | None, Option(help="0 takes any that is free. [default: 8000]")] = None,
    host: Annotated[str | None, Option(help="Any but loopback needs a token.")] = None,
    state: Annotated[
        str | None, Option(help="For the log and the bundle's copies. [default: BUNDLE-state]")
    ] = None,
    deadline_ms: Annotated[float | None, Option(help="Use faster variants to keep it.")] = None,
    track: Annotated[bool, Option("--track", help="Give the source's boxes ids.")] = False,
    cameras: Annotated[
        list[str] | None, Option(help="As for `track`: positions from a pair.")
    ] = None,
    conf: Annotated[float | None, Option(help="The score that a box must pass.")] = None,
    variant: options.Variant = None,
    backend: Annotated[str | None, Option(help="As for `detect`. [default: auto]")] = None,
    bit_depth: options.BitDepth = None,
) -> None:
    """Answer a camera and HTTP requests, and recover from faults without help."""
    from orbitrt.service import running
    from orbitrt.service.config import load_config

    overrides = {
        "state": state,
        "sources.open": source or None,
        "http.port": port,
        "http.host": host,
        "deadline.ms": deadline_ms,
        "tracking.on": track or None,
        "tracking.cameras": cameras or None,
        "detection.conf": conf,
        "detection.variant": variant,
        "detection.backend": backend,
        "detection.bit_depth": bit_depth,
    }
    running.serve(bundle, load_config(config, overrides))
