"""Each stage of the GPU path, beside the usual way to run the same network."""

import time
from contextlib import closing
from functools import partial
from statistics import median

import cv2
import numpy as np
import torch
from cuda.bindings import driver
from torchvision.ops import batched_nms

from orbitrt.hardware.timer import time_calls, time_interleaved
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.cuda.checks import kernels_alone
from orbitrt.runtime.cuda.device import Device, Resources, call
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.letterbox import PAD, Preprocessor, fit
from orbitrt.runtime.network import BOXES, SCORES, Network
from orbitrt.runtime.pipeline import Settings
from tests.gpu.engines import HAS_TENSORRT, Cut, open_pipeline
from tests.support import scenes
from tests.support.networks import Net, untrained

NETWORK = Network(640, 640, 3, 2, (8, 16, 32), 16)
CANDIDATES = 200  # about twenty objects' worth
_REPEATS_IN_A_GRAPH = 50


class Usual:
    """Letterbox on the host, the network and its dense decode in torch, and torchvision's NMS."""

    def __init__(self, module, conf, *, graphed):
        self.module, self.conf, self.graph = module, conf, None
        self.anchors = torch.from_numpy(NETWORK.anchors.T.copy()).cuda()
        self.input = torch.zeros(
            1, 3, NETWORK.height, NETWORK.width, dtype=torch.half, device="cuda"
        )
        if graphed:
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda.synchronize()
                for _ in range(3):
                    self.forward()
            torch.cuda.synchronize()
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.outputs = self.forward()

    def forward(self):
        net = self.module.net
        boxes, logits = net.heads(net.features(self.input))
        return net.corners(boxes, self.anchors)[0].T, logits[0].float().sigmoid().T

    def __call__(self, frame):
        box = fit(*frame.shape[:2], NETWORK.height, NETWORK.width)
        bottom, right = NETWORK.height - box.height - box.top, NETWORK.width - box.width - box.left
        image = cv2.resize(frame, (box.width, box.height))
        image = cv2.copyMakeBorder(image, box.top, bottom, box.left, right, 0, value=(PAD,) * 3)
        self.input.copy_(torch.from_numpy(image).cuda().permute(2, 0, 1).flip(0).half() / 255)
        if self.graph:
            self.graph.replay()
        corners, scores = self.outputs if self.graph else self.forward()
        best, classes = scores.max(1)
        chosen = (best > self.conf).nonzero()[:, 0]
        rows = torch.column_stack([corners[chosen], best[chosen], classes[chosen]])
        rows = rows[batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], Thresholds.iou)].cpu().numpy()
        box.to_frame(rows[:, :4])
        return rows


def gpu_microseconds(device, stream, stages):
    """Timed inside a graph, as they run in flight, so that launching is left out."""

    def enqueue():
        for stage in stages * _REPEATS_IN_A_GRAPH:
            stage()

    def replay():
        call(driver.cuGraphLaunch, graph, stream)
        call(driver.cuStreamSynchronize, stream)

    with device, Resources() as resources:
        graph = resources.capture(stream, enqueue)
        return 1e3 * median(time_calls(replay, 20)) / _REPEATS_IN_A_GRAPH


def host_microseconds(device, pipeline, frame):
    """The time in `submit` and in collecting, driver calls included, without the wait between."""
    samples = []
    for _ in range(300):
        start = time.perf_counter()
        collect = pipeline.submit(frame)
        submitted = time.perf_counter()
        with device:
            call(driver.cuStreamSynchronize, pipeline.lanes[0].stream)
        ready = time.perf_counter()
        collect()
        samples.append(submitted - start + time.perf_counter() - ready)
    return 1e6 * median(samples)


def kernel_microseconds(device, settings, frame, outputs=None):
    """Each kernel's share of a frame that is on the GPU, and how many boxes it gave."""
    with closing(kernels_alone(device, settings, np.float16)) as pipeline:
        lane, on_gpu = pipeline.lanes[0], torch.from_numpy(frame).cuda()
        with device:
            for name, values in zip((BOXES, SCORES), outputs or (), strict=False):
                lane.write(name, values)
        boxes = len(pipeline.submit(on_gpu)())
        names = [name for name in lane.stages if name != "engine"]
        totals = [
            gpu_microseconds(device, lane.stream, [lane.stages[name] for name in names[:count]])
            for count in range(1, len(names) + 1)
        ]
    shares = dict(zip(names, np.diff(totals, prepend=0).tolist(), strict=True))
    return {**shares, "all": totals[-1], "boxes": boxes}


def letting_through(candidates, logits):
    """The weights are random, so the threshold is what sets the size of the crowd."""
    ranked = np.sort(logits.max(-1).ravel().astype(float))[::-1]
    floor = ranked[candidates - 1 : candidates + 1].mean() if candidates else ranked[0] + 1
    return Settings(NETWORK, thresholds=Thresholds(float(1 / (1 + np.exp(-floor)))))


def other_cameras(rng):
    for name, camera, shape in [
        ("640x480 BGR", Camera(), (480, 640, 3)),
        ("1080p NV12", Camera(pixel_format="nv12"), (1620, 1920)),
        ("2048x2048 12-bit mono", Camera(12), (2048, 2048)),
        ("4000x3000 12-bit Bayer", Camera(12, pixel_format="bayer_rggb"), (3000, 4000)),
    ]:
        dtype = np.uint16 if camera.deep else np.uint8
        yield name, Settings(NETWORK, camera), rng.integers(0, camera.white_level, shape, dtype)


def race(device, module, settings, frame):
    # First, because torch empties its cache when it captures.
    conf = settings.thresholds.conf
    eager, graphed = (Usual(module, conf, graphed=graphed) for graphed in (False, True))
    with closing(open_pipeline(module, settings, torch.half)) as pipeline:
        assert pipeline.captured
        pinned = pipeline.frame_buffer(frame.shape, np.uint8)
        pinned[:] = frame
        on_gpu = torch.from_numpy(frame).cuda()
        sources = {"host frame": frame, "frame_buffer": pinned, "frame on the GPU": on_gpu}
        rivals = {
            f"orbitrt, {n}": partial(lambda f: pipeline.submit(f)(), f) for n, f in sources.items()
        }
        rivals |= {"eager": partial(eager, frame), "graphed": partial(graphed, frame)}
        boxes = {name: len(rival()) for name, rival in rivals.items()}
        assert min(boxes.values()) > 0.9 * max(boxes.values()), f"unlike work: {boxes}"
        rivals["the network alone"] = lambda: (graphed.graph.replay(), torch.cuda.synchronize())
        whole = {name: t.p50_ms for name, t in time_interleaved(rivals, 10, 50).items()}
        host = {name: host_microseconds(device, pipeline, f) for name, f in sources.items()}
    return {"boxes": boxes, "frame_to_boxes_ms": whole, "host_us": host}


def measure():
    torch.manual_seed(0)
    device, rng = Device(), np.random.default_rng(0)
    frame, _ = scenes.scene(rng, 1080, 1920)
    preprocess = Preprocessor(NETWORK, Camera())
    preprocess(frame)
    inputs = torch.from_numpy(preprocess.tensor)
    module = Cut(untrained(Net(width=16, depth=2), inputs)).cuda().half()
    outputs = [output.cpu().numpy() for output in module(inputs.cuda().half())]

    crowds = {
        count: kernel_microseconds(device, letting_through(count, outputs[1]), frame, outputs)
        for count in (0, CANDIDATES, 1000, 8000)
    }
    cameras = {name: kernel_microseconds(device, *case) for name, *case in other_cameras(rng)}
    raced = race(device, module, letting_through(CANDIDATES, outputs[1]), frame)
    whole, host = raced["frame_to_boxes_ms"], raced["host_us"]
    ours = whole["orbitrt, frame_buffer"]
    return {
        "obtained": "measured",
        "device": device.description,
        "network": f"YOLOv8n's layers, 640x640, FP16, in {'TensorRT' if HAS_TENSORRT else 'torch'}",
        "kernel_us_by_candidates": crowds,
        "kernel_us_by_camera": cameras,
        **raced,
        "targets": [
            ("preprocess, decode and NMS, us", crowds[CANDIDATES]["all"], "<", 60),
            ("Python per frame, us", max(host["frame_buffer"], host["frame on the GPU"]), "<", 50),
            ("speed over the eager baseline", whole["eager"] / ours, ">=", 3),
            ("speed over the graphed baseline", whole["graphed"] / ours, ">=", 2),
        ],
    }
