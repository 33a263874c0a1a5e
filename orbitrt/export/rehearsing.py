"""Many plans over the same images: each is decoded once, and rival plans run on a core each."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np

from orbitrt.calibration.qdq import Plan
from orbitrt.data.samples import Sample
from orbitrt.data.scoring import SCORING, Result
from orbitrt.export.checking import Scorer
from orbitrt.runtime.backends import Backend
from orbitrt.runtime.letterbox import Letterbox
from orbitrt.runtime.pipeline import Settings

_CACHE_BYTES, _MOST_AT_ONCE = 1 << 30, 8


class Rehearsal:
    def __init__(
        self, build: Callable[[Plan | None], bytes], backend: Backend, scorer: Scorer
    ) -> None:
        self._build, self._backend, self._scorer = build, backend, scorer
        self._fitted: dict[Sample, tuple[np.ndarray, Letterbox]] = {}
        self._cores = len(os.sched_getaffinity(0))

    def _frame(self, sample: Sample) -> tuple[np.ndarray, Letterbox]:
        if (fitted := self._fitted.get(sample)) is None:
            fitted = sample.fitted(self._scorer.camera, self._scorer.network)
            if len(self._fitted) * fitted[0].nbytes < _CACHE_BYTES:
                self._fitted[sample] = fitted
        return fitted

    def _run(
        self, plan: Plan | None, samples: Sequence[Sample], threads: int, stop: threading.Event
    ) -> list[Result]:
        scorer, results = self._scorer, list[Result]()
        camera = replace(scorer.camera, pixel_format="image")
        settings = Settings(scorer.network, camera, SCORING, threads)
        with closing(self._backend.open(self._build(plan), settings)) as pipeline:
            for sample in samples:
                if stop.is_set():
                    break
                frame, box = self._frame(sample)
                found = pipeline.submit(frame)()
                replace(box, top=0, left=0).to_frame(found.xyxy)
                size = box.frame_height, box.frame_width
                results.append(Result.of(found, sample, size, scorer.class_map))
        return results

    def __call__(
        self, plans: Sequence[Plan | None], samples: Sequence[Sample]
    ) -> Iterator[list[Result]]:
        """Each plan's results, in order; FP32's for None."""
        at_once, stop = min(len(plans), self._cores, _MOST_AT_ONCE), threading.Event()
        threads = self._cores // at_once
        with ThreadPoolExecutor(at_once) as pool:
            try:
                yield from pool.map(lambda plan: self._run(plan, samples, threads, stop), plans)
            finally:
                stop.set()  # so that Ctrl-C need not wait for the runs in hand
