"""Rendering on every core, into a folder that appears only once it is whole."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from orbitrt.errors import OrbitrtError
from orbitrt.files import replacing_folder
from orbitrt.progress import track

T = TypeVar("T")
R = TypeVar("R")
_FRAMES_WORTH_A_PROCESS = 12


def new_folder(out: Path) -> AbstractContextManager[Path]:
    if out.exists() and any(out.iterdir()):
        raise OrbitrtError(f"{out}: it is not empty, and would be overwritten: give another --out")
    return replacing_folder(out)


def save_picture(path: Path, frame: np.ndarray, options: Sequence[int] = ()) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, frame, options)[1].tobytes())


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports it, once
    cv2.setNumThreads(1)


def in_parallel(work: Callable[[T], R], jobs: Sequence[T], frames_each: int = 1) -> list[R]:
    worthwhile = len(jobs) * frames_each // _FRAMES_WORTH_A_PROCESS
    workers = min(len(os.sched_getaffinity(0)), len(jobs), worthwhile)
    if workers < 2:
        return [work(job) for job in track(jobs, "rendering")]
    # Or each worker's idle threads would spin on the others' cores.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        return list(track(pool.map(work, jobs), "rendering", len(jobs)))
    finally:
        pool.shutdown(cancel_futures=True)
