"""A compression's record: what it has done, for a resumed run and for the reader."""

from pathlib import Path
from typing import Literal

import msgspec
from matplotlib.figure import Figure

from orbitrt.compress.course import Course
from orbitrt.compress.measuring import Figures
from orbitrt.data.plots import save_figure
from orbitrt.errors import OrbitrtError
from orbitrt.files import write_file
from orbitrt.runtime.bundle import to_json

_FILE = "steps.json"


class Step(msgspec.Struct):
    name: str
    checkpoint: str | None
    """None for the original."""
    epochs: float
    figures: Figures


class Journal(msgspec.Struct):
    format_version: Literal[1] = 1
    metric: str = ""
    obtained: str = "measured"
    steps: list[Step] = []
    course: Course | None = None
    seconds: float = 0.0
    """Spent so far, over all runs."""
    seconds_to_measure: float = 0.0
    allowance: float | None = None
    """The seconds of retraining for the step that is under way, or 0 for no limit."""

    @classmethod
    def open(cls, folder: Path) -> "Journal":
        if not (path := folder / _FILE).exists():
            return cls()
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise OrbitrtError(f"{path}: damaged: delete its folder to start anew") from error

    def save(self, folder: Path) -> None:
        write_file(folder / _FILE, to_json(self))

    def table(self) -> str:
        rows = [
            f"| {step.name} | {step.epochs:.1f} | {f.speedup:.2f} | {f.latency_ms:.2f} "
            f"| {f.float_map:.1f} | {f.engine_map:.1f} | {f.graph_kb} |"
            for step in self.steps
            for f in [step.figures]
        ]
        heading = (
            f"| Step | Epochs | Speedup | ms, {self.obtained} | {self.metric}, FP32 | Engine | "
            "Upload kB |"
        )
        return "\n".join([heading, "|---" * 7 + "|", *rows])

    def draw_front(self, path: Path) -> None:
        figure = Figure((8, 5), layout="constrained")
        axes = figure.subplots()
        speeds = [step.figures.speedup for step in self.steps]
        axes.plot(speeds, [step.figures.float_map for step in self.steps], "o:", label="FP32")
        axes.plot(speeds, [step.figures.engine_map for step in self.steps], "o-", label="engine")
        for number, (step, speed) in enumerate(zip(self.steps, speeds, strict=True)):
            place, offset = (speed, step.figures.engine_map), (4, 12 if number % 2 else -16)
            axes.annotate(step.name, place, offset, textcoords="offset points", size="small")
        axes.set(
            xlabel=f"speed against the original's engine ({self.obtained})", ylabel=self.metric
        )
        axes.set_title("Scored on training images that were kept from the retraining")
        axes.margins(0.15)
        axes.grid(alpha=0.3)
        axes.legend()
        save_figure(figure, path)
