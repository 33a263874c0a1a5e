"""Where the joints will be in the next steps, from where they have been.

Every forecaster weights the same three motions, so one that has been trained suits any arm.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from orbitrt.errors import EngineError, OrbitrtError
from orbitrt.runtime.backends import choose_backend, on_the_cpu

HISTORY, AHEAD, FEATURES, MOTIONS = 40, 10, 9, 3
_SHIPPED = Path(__file__).with_name("forecast.onnx")
# In radians: about the usual size of a step, of its change, and of the mean step so far.
_SCALES = np.array([0.05, 0.005, 0.05])
_PAIRS = np.triu_indices(MOTIONS)
_STEPS = np.arange(1.0, AHEAD + 1)[:, None]
STEADY, SPEEDING = _STEPS * (1, 0, 0), _STEPS * (1, 0, 0) + _STEPS * (_STEPS + 1) / 2 * (0, 1, 0)

Forecaster = Callable[[np.ndarray], np.ndarray]
"""From one path's features to the weight of each motion, at each step, for each step ahead."""


def motions_of(paths: np.ndarray) -> np.ndarray:
    """At each step of each path of angles: the last step, its change, and the mean step so far."""
    steps = np.diff(paths, axis=-2, prepend=paths[..., :1, :])
    changes = np.diff(steps, axis=-2, prepend=steps[..., :1, :])
    means = (paths - paths[..., :1, :]) / np.arange(paths.shape[-2]).clip(1)[:, None]
    return np.stack([steps, changes, means], -2).astype(np.float32)


def features_of(motions: np.ndarray) -> np.ndarray:
    """Each motion's largest part, and their products: none depends on which joint is which."""
    scaled = motions / _SCALES[:, None]
    products = (scaled @ np.swapaxes(scaled, -1, -2))[..., _PAIRS[0], _PAIRS[1]]
    roots = np.sign(products) * np.sqrt(np.abs(products) / motions.shape[-1])
    return np.arcsinh(np.concatenate([np.abs(scaled).max(-1), roots], -1)).astype(np.float32)


def _fixed(weights: np.ndarray) -> Forecaster:
    return lambda _: np.broadcast_to(weights, (HISTORY, *weights.shape))


BASELINES = {"constant-velocity": _fixed(STEADY), "constant-acceleration": _fixed(SPEEDING)}


def load_forecaster(name: str | Path | None = None, backend: str = "auto") -> Forecaster:
    """A baseline's name, or an ONNX file. It is too small to gain from a GPU."""
    if name in BASELINES:
        return BASELINES[str(name)]
    try:
        run = on_the_cpu(choose_backend(backend)).open_plain(Path(name or _SHIPPED).read_bytes())
        if run(np.zeros((HISTORY, FEATURES), np.float32)).shape != (HISTORY, AHEAD, MOTIONS):
            raise EngineError("its output has another shape")
    except EngineError as error:
        raise OrbitrtError(f"{name}: not from `orbitrt train-forecast`: {error}") from error
    return run


def forecasts(forecaster: Forecaster, path: np.ndarray) -> np.ndarray:
    """From each of a path's last 40 steps, the angles at the next ten, using no later step."""
    path = path[-HISTORY:]
    motions = motions_of(np.pad(path, ((0, HISTORY - len(path)), (0, 0)), "edge"))
    return path[:, None] + (forecaster(features_of(motions)) @ motions)[: len(path)]
