"""The kernels against the CPU path, on seeded random input. `orbitrt selftest` runs these."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from orbitrt.errors import EngineError
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.cuda.device import Device, upload
from orbitrt.runtime.cuda.lane import Tensor
from orbitrt.runtime.cuda.layout import PIXEL_FORMATS
from orbitrt.runtime.cuda.pipeline import CudaPipeline
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.letterbox import Preprocessor, fit
from orbitrt.runtime.network import BOXES, INPUT, SCORES, Network
from orbitrt.runtime.pipeline import Settings

_DECODED_ROWS = 700


@dataclass
class _NoEngine:
    """Leaves its tensors alone, so that a check can read the input and write the outputs."""

    tensors: Mapping[str, Tensor]
    capturable: bool = False

    def bind(self, stream: int, addresses: Mapping[str, int]) -> Callable[[], None]:
        scores = self.tensors[SCORES]  # no candidates, from the lane's warm-up on
        upload(addresses[SCORES], np.full(scores.shape, -np.inf, scores.dtype), stream)
        return lambda: None


def kernels_alone(device: Device, settings: Settings, dtype: Any) -> CudaPipeline:
    network = settings.network
    cells = len(network.anchors) or _DECODED_ROWS
    shapes = {
        INPUT: (1, network.channels, network.height, network.width),
        BOXES: (1, cells, 4 * network.bins),
        SCORES: (1, cells, network.classes),
    }
    engine = _NoEngine({name: Tensor(shape, np.dtype(dtype)) for name, shape in shapes.items()})
    return CudaPipeline(device, lambda: engine, settings)


def _random_frames(camera: Camera, rng: np.random.Generator) -> Iterator[np.ndarray]:
    is_yuv = camera.pixel_format in ("nv12", "yuyv")
    kinds = [(), (3,), (4,)] if camera.pixel_format == "image" else [()]
    for channels, longest in itertools.product(kinds, (40, 300)):
        height, width = rng.integers(4, longest, 2) & (~1 if is_yuv else ~0)
        height = height * 3 // 2 if camera.pixel_format == "nv12" else height
        shape = (height, width + 5, *((2,) if camera.pixel_format == "yuyv" else channels))
        padded = rng.integers(
            0, camera.white_level + 1, shape, np.uint16 if camera.deep else np.uint8
        )
        yield padded[:, :width]


def check_preprocess(device: Device, seed: int = 0, place: Callable[..., Any] = np.asarray) -> str:
    rng, count = np.random.default_rng(seed), 0
    cameras = [Camera(pixel_format=pixel_format) for pixel_format in PIXEL_FORMATS]
    cameras += [Camera(12, 64), Camera(16), Camera(10, 0, 0.5, "bayer_grbg")]
    for camera, channels in itertools.product(cameras, (3, 1)):
        network, is_half = Network(32, 64, channels, 1, (32,)), not camera.deep and channels == 3
        expected = Preprocessor(network, camera)
        # Rounding may differ by a count at each step: colour, resize, grey.
        tolerance = 2 * max(np.diff(camera.tone_curve).max(), 1e-4) + (1e-3 if is_half else 1e-6)
        settings = Settings(network, camera)
        with closing(kernels_alone(device, settings, np.float16 if is_half else np.float32)) as gpu:
            for frame in _random_frames(camera, rng):
                gpu.submit(place(frame))()
                expected(frame)
                with device:
                    error = np.abs(gpu.lanes[0].read(INPUT) - expected.tensor).max()
                if not error <= tolerance:
                    raise EngineError(
                        f"preprocessing {frame.shape} of {camera} is off by {error:g}"
                    )
                count += 1
    return f"{count} frames, in every pixel format and depth, match the CPU"


def _random_outputs(
    network: Network, cells: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if network.decodes_itself:
        corner = rng.uniform(0, network.width, (cells, 2))
        boxes = np.hstack([corner, corner + rng.uniform(-2, 60, (cells, 2))])
    else:
        boxes = rng.normal(2, 1.5, (cells, 4 * network.bins))
    logits = rng.normal(0, 1, (cells, network.classes))
    # No candidates, a few, all of them, and all of them tied.
    for scores in (logits - 20, logits - 3.2, logits + 6, logits * 0 + 1, logits.round() - 3):
        yield boxes, 1 / (1 + np.exp(-scores)) if network.decodes_itself else scores


def check_postprocess(device: Device, seed: int = 0) -> str:
    rng, count, frame = np.random.default_rng(seed), 0, np.zeros((101, 333), np.uint8)
    cases = [
        (Network(96, 160, 3, 3, (8, 16, 32), 16), np.float16, Thresholds(iou=0.45)),
        (Network(256, 256, 3, 1, (4, 8), 4), np.float32, Thresholds(max_detections=100)),
        (
            Network(96, 96, 3, 30, (8, 16), 1, needs_nms=False),
            np.float16,
            Thresholds(0.25, 0.7, 4096),
        ),
        (Network(96, 96, 3, 2), np.float32, Thresholds(iou=0.3)),
    ]
    for network, dtype, thresholds in cases:
        with closing(kernels_alone(device, Settings(network, Camera(), thresholds), dtype)) as gpu:
            lane = gpu.lanes[0]
            for outputs in _random_outputs(network, lane.tensors[SCORES].shape[1], rng):
                boxes, scores = (output.astype(dtype) for output in outputs)
                with device:
                    lane.write(BOXES, boxes)
                    lane.write(SCORES, scores)
                found, expected = gpu.submit(frame)(), network.decode(boxes, scores, thresholds)
                fit(*frame.shape, network.height, network.width).to_frame(expected.xyxy)
                if not found.matches(expected, pixels=0.01, score=1e-5):
                    raise EngineError(
                        f"decode and NMS of {network} differ from the CPU's "
                        f"({len(found)} boxes against {len(expected)})"
                    )
                count += 1
    return f"{count} outputs, from empty to overflowing, give the CPU's boxes"
