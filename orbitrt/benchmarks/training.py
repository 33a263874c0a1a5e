"""`make bench-train`: images a second, training YOLOv8n with Ultralytics and with orbitrt."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from orbitrt.benchmarks.contestants import copy_as_one_class, worker
from orbitrt.data.dataset import load_dataset, shuffled
from orbitrt.progress import track

_IMAGES, _EPOCHS, _BATCH = 96, 3, 16


def compare(python: Path, data: Path, side: int, rounds: int, out: Path) -> dict[str, float]:
    """Each takes its turn at a short run, whose first epoch only warms up."""
    dataset = load_dataset(data).held_apart()
    pythons = {"Ultralytics": python, "orbitrt": Path(sys.executable)}
    rates: dict[str, list[float]] = {name: [] for name in pythons}
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute()) as scratch:
        config = Path(scratch, "data.yaml")
        copy_as_one_class(shuffled(dataset.train)[:_IMAGES], config.with_name("train"))
        copy_as_one_class(dataset.val[:2], config.with_name("val"))
        splits = {split: str(config.with_name(split)) for split in ("train", "val")}
        config.write_text(json.dumps({**splits, "names": ["object"]}))
        for number, name in track([*enumerate([*pythons] * rounds)], "training"):
            with worker(pythons[name], out) as ask:
                run = Path(scratch, f"run{number}")
                rates[name] += ask(f"train_{name.lower()}", config, run, side, _EPOCHS, _BATCH)[1:]
    return {name: median(values) for name, values in rates.items()}
