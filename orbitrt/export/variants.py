"""A bundle's variants: their graphs, and what each must answer on the golden frames."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from orbitrt.calibration.qdq import Plan
from orbitrt.data.dataset import Dataset, shuffled
from orbitrt.export import graphs
from orbitrt.export.master import Master
from orbitrt.progress import track
from orbitrt.runtime import golden
from orbitrt.runtime.backends.onnxruntime import OnnxRuntime
from orbitrt.runtime.bundle import (
    Graph,
    Variant,
)
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.network import Precision
from orbitrt.runtime.pipeline import Outputs, Settings

GOLDEN_FILE = "golden/frames.npz"
_GOLDEN_FRAMES = 4


def golden_frames(master: Master, camera: Camera, dataset: Dataset | None) -> list[np.ndarray]:
    """Frames that already fit the input, so that no backend's resize comes into the comparison."""
    if dataset is None:
        return golden.blotches(master.network, _GOLDEN_FRAMES)
    # Frames with objects come first: empty sky says little about the box branch.
    samples = sorted(shuffled(dataset.train), key=lambda s: not (s.labels and len(s.labels.xyxy)))
    return [sample.fitted(camera, master.network)[0] for sample in samples[:_GOLDEN_FRAMES]]


def make_variants(
    master: Master,
    precisions: Sequence[Precision],
    camera: Camera,
    plan: Plan | None,
    frames: Sequence[np.ndarray],
) -> tuple[list[Variant], dict[str, bytes]]:
    """A variant for each precision, and the files that they name."""
    network = master.network
    settings = Settings(network, replace(camera, pixel_format="image"))

    def reference_outputs(graph: bytes) -> list[Outputs]:
        with closing(OnnxRuntime(optimise=False).open(graph, settings)) as pipeline:
            return [pipeline.raw_outputs(golden.shrunk(frame, network)) for frame in frames]

    fp32 = reference_outputs(graphs.derive(master, "gpu", "fp32", camera))
    variants, files = [], {GOLDEN_FILE: golden.pack({f"{i}": f for i, f in enumerate(frames)})}
    for precision in track(precisions, "writing graphs"):
        name, by_content, by_role = f"{precision}-{network.height}x{network.width}", {}, {}
        for role in graphs.roles(precision, camera):
            graph = graphs.derive(
                master, role, precision, camera, plan if precision == "int8" else None
            )
            if graph not in by_content:
                entry = by_content[graph] = Graph(
                    f"{name}/{role}.onnx", f"golden/{name}.{role}.npz"
                )
                files[entry.file] = graph
                outputs = reference_outputs(graph)
                files[entry.golden_outputs] = golden.record(network, precision, outputs, fp32)
                if precision == "fp32":  # the rewrites must be exact on this very model
                    golden.check(network, golden.record(network, precision, fp32, fp32), outputs)
            by_role[role] = by_content[graph]
        variants.append(Variant(name, precision, network, by_role))
    return variants, files
