"""One of the project's own networks, folded and written as ONNX."""

import io
import warnings

import numpy as np
import onnx
import torch

from orbitrt.errors import OrbitrtError
from orbitrt.models.convolutions import folded
from orbitrt.models.networks import DetectionNetwork
from orbitrt.runtime.network import BOXES, INPUT, SCORES

FOLD_TOLERANCE = 1e-4
_OPSET = 17  # the first with LayerNormalization


@torch.no_grad()
def trace(module: DetectionNetwork, probe: np.ndarray) -> tuple[onnx.ModelProto, list[np.ndarray]]:
    """The folded graph, and what the network answers on `probe` before it is folded."""
    frame, inference = torch.from_numpy(probe), folded(module)
    expected = module.eval()(frame)
    for before, after in zip(expected, inference(frame), strict=True):
        error = float((before - after).abs().max() / before.abs().max().clamp(min=1))
        if not error <= FOLD_TOLERANCE:
            raise OrbitrtError(
                f"folding changes its outputs by {error:.2g}: are its weights sound?"
            )
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that sizes become constants, which is the aim
        # The tracing exporter names each node after its module, which is how attention is known.
        names = {"input_names": [INPUT], "output_names": [BOXES, SCORES]}
        torch.onnx.export(inference, (frame,), graph, opset_version=_OPSET, dynamo=False, **names)
    return onnx.load_from_string(graph.getvalue()), [output[0].numpy() for output in expected]
