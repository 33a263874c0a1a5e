"""Golden frames: what a graph must answer, recorded at export and checked on every new engine."""

import io
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from orbitrt.errors import EngineError
from orbitrt.runtime.letterbox import fit
from orbitrt.runtime.network import Network, Precision
from orbitrt.runtime.pipeline import Outputs

_BEST_CELLS = 32
# RMS error, in logits, that arithmetic alone may cause. Rounding flips between two correct
# low-precision engines add noise like that of the precision itself, so each graph is also
# allowed a multiple of its own distance from FP32.
_BASE_TOLERANCE = {"fp32": 0.005, "fp16": 0.05, "int8": 0.05}
_NOISE_ALLOWANCE = 2.0


def pack(arrays: Mapping[str, np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def unpack(content: bytes) -> dict[str, np.ndarray]:
    return dict(np.load(io.BytesIO(content), allow_pickle=False))


def blotches(network: Network, count: int, seed: int = 0) -> list[np.ndarray]:
    """Noise of every size, which reaches every level of the head."""
    noise = np.random.default_rng(seed).integers(0, 256, (64, 64, 3), np.uint8)
    sides, size = 64 >> np.arange(count), (network.width, network.height)
    return [cv2.resize(noise[:side, :side], size) for side in sides]


def shrunk(frame: np.ndarray, network: Network) -> np.ndarray:
    """For a smaller variant. Every CPU gives these same pixels, and no backend resizes them."""
    if frame.shape[0] <= network.height and frame.shape[1] <= network.width:
        return frame
    box = fit(*frame.shape[:2], network.height, network.width)
    return cv2.resize(frame, (box.width, box.height), interpolation=cv2.INTER_NEAREST_EXACT)


def _rows(network: Network, outputs: Outputs) -> np.ndarray:
    """Each cell's box values, then its best score, all on the scale of logits."""
    boxes, best = outputs[0], outputs[1].max(axis=1)
    if network.decodes_itself:
        best = best.clip(1e-3, 1 - 1e-3)
        boxes, best = boxes / 16, np.log(best / (1 - best))
    return np.column_stack([boxes, best])


def _errors(
    network: Network, recorded: Mapping[str, np.ndarray], outputs: Sequence[Outputs]
) -> np.ndarray:
    """RMS error of all scores, of the best cells' scores, and of their boxes."""
    everywhere, at_best = [], []
    for frame, frame_outputs in enumerate(outputs):
        rows, expected = _rows(network, frame_outputs), recorded["rows"][frame]
        scores, expected_scores = rows[:, -1], recorded["scores"][frame]
        cells = recorded["cells"][frame]
        if network.decodes_itself:  # such a graph may sort its rows, so their order means nothing
            cells = np.abs(rows - expected[:, None]).sum(axis=2).argmin(axis=1)
            scores, expected_scores = np.sort(scores), np.sort(expected_scores)
        everywhere.append(scores - expected_scores)
        at_best.append(rows[cells] - expected)
    differences = np.array(everywhere), np.array(at_best)[..., -1], np.array(at_best)[..., :-1]
    return np.sqrt([np.square(difference).mean() for difference in differences])


def record(
    network: Network, precision: Precision, outputs: Sequence[Outputs], fp32: Sequence[Outputs]
) -> bytes:
    rows = np.array([_rows(network, frame_outputs) for frame_outputs in outputs])
    if not np.isfinite(rows).all():
        raise EngineError(f"the {precision} graph overflows on the golden frames: export as fp32")
    cells = np.argsort(-rows[..., -1], axis=1, kind="stable")[:, :_BEST_CELLS]
    recorded = {
        "scores": rows[..., -1],
        "cells": cells,
        "rows": np.take_along_axis(rows, cells[..., None], axis=1),
    }
    tolerance = _BASE_TOLERANCE[precision] + _NOISE_ALLOWANCE * _errors(network, recorded, fp32)
    return pack({**recorded, "tolerance": tolerance})


def check(network: Network, content: bytes, outputs: Sequence[Outputs]) -> float:
    """Return the share of the tolerance that these outputs use; raise if it is over 1."""
    recorded = unpack(content)
    used = float((_errors(network, recorded, outputs) / recorded["tolerance"]).max())
    if not used <= 1:
        raise EngineError(f"it misses the golden frames by {used:.1f} times the tolerance")
    return used
