"""The published Orin Nano latencies, and the layers of the networks that they timed."""

import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from orbitrt.files import write_file
from orbitrt.hardware.orin import ATTENTION, LAYER, TARGETS, Target
from orbitrt.runtime.network import Precision

FIGURES, LAYERS = (Path(__file__).with_name(name) for name in ("figures.toml", "layers.json"))
_COUNTED_AT = 640


@dataclass(frozen=True)
class Point:
    layers: np.ndarray
    precision: Precision
    target: Target
    ms: float
    family: str
    source: str
    timed: str = "engine"
    """What the time includes beside the engine, by name."""
    is_tensorrt_8: bool = False
    is_ours: bool = False


class _Series(msgspec.Struct):
    source: str
    url: str
    tensorrt: int
    timed: str
    gpu_mhz: float
    memory_mhz: float
    precision: Precision
    sides: list[int]
    ms: dict[str, list[float]]


def _series() -> list[_Series]:
    return msgspec.toml.decode(FIGURES.read_bytes(), type=dict[str, list[_Series]])["series"]


def resized(layers: np.ndarray, side: int) -> np.ndarray:
    area, layers = (side / _COUNTED_AT) ** 2, layers.copy()
    layers["cells"] *= np.where(layers["kind"] == ATTENTION, area**2, area)
    layers["moved"] *= area
    return layers


def published_points() -> list[Point]:
    tables = msgspec.json.decode(LAYERS.read_bytes(), type=dict[str, list[tuple[int, ...]]])
    return [
        Point(
            resized(np.array(tables[model], LAYER), side),
            series.precision,
            TARGETS["orin-nano-maxn"].at(series.gpu_mhz, series.memory_mhz),
            ms,
            # YOLO26 is YOLO11's network with a lighter head, so holding out one would prove little.
            re.sub(r"-.*|(?<=\d)[a-z]$", "", model).replace("yolo26", "yolo11"),
            series.source,
            series.timed,
            series.tensorrt == 8,
        )
        for series in _series()
        for model, times in series.ms.items()
        for side, ms in zip(series.sides, times, strict=True)
    ]


def recount(peer_python: Path) -> None:
    """Ultralytics builds its own networks, untrained, in its own environment."""
    import onnx
    import onnx_graphsurgeon as gs

    from orbitrt.benchmarks.contestants import worker
    from orbitrt.benchmarks.orin.sketches import SKETCHES
    from orbitrt.calibration.surgery import with_shapes
    from orbitrt.export.layers import count_layers

    lines = []
    with (
        tempfile.TemporaryDirectory() as folder,
        worker(peer_python.absolute(), Path(folder)) as ask,
    ):
        for model in sorted({model for series in _series() for model in series.ms}):
            if model in SKETCHES:
                graph = SKETCHES[model]()
            else:
                file = Path(folder, "untrained.onnx")
                ask("export_untrained", model, file)
                graph = with_shapes(gs.import_onnx(onnx.load(file)))
            rows = [[round(value) for value in row] for row in count_layers(graph).tolist()]
            lines.append(f'"{model}":{msgspec.json.encode(rows).decode()}')
    write_file(LAYERS, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


if __name__ == "__main__":
    recount(Path(sys.argv[1]))
