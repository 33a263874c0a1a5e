"""Pictures of a scoring run, and of a training run."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from orbitrt.data.scoring import FALSE_ALARM, IGNORED, Scores, match
from orbitrt.errors import needs_extra
from orbitrt.files import write_file

with needs_extra("eval"):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

_MOST_LABELS = 20


def curves(scores: Scores, names: Sequence[str]) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Precision, recall and F1 at each threshold: over all boxes, then for each class."""
    confidence = np.concatenate([found.scores for found, _ in scores.pairs])
    classes = np.concatenate([found.classes for found, _ in scores.pairs])
    claims = np.concatenate(scores.claims)
    truth = np.concatenate([labels.classes[~labels.ignored] for _, labels in scores.pairs])
    subsets = [("all boxes", np.ones(len(claims), bool), len(truth))]
    if 1 < len(names) <= _MOST_LABELS:
        subsets += [(name, classes == i, (truth == i).sum()) for i, name in enumerate(names)]
    for name, chosen, total in subsets:
        counted = np.flatnonzero(chosen & (claims != IGNORED))
        order = counted[np.argsort(-confidence[counted], kind="stable")]
        hits, reported = np.cumsum(claims[order] >= 0), np.arange(1, len(order) + 1)
        if total:
            yield (
                name,
                {
                    "threshold": confidence[order],
                    "precision": hits / reported,
                    "recall": hits / total,
                    "F1": 2 * hits / (reported + total),
                },
            )


def confusion(scores: Scores, classes: int) -> np.ndarray:
    """Counts by true class (rows) and found class (columns); the last of each is "nothing"."""
    matrix = np.zeros((classes + 1, classes + 1), int)
    for everything, labels in scores.pairs:
        found = everything[everything.scores > scores.conf]
        claims = match(found, labels, any_class=True)
        missed = ~labels.ignored
        missed[claims[claims >= 0]] = False
        np.add.at(matrix, (labels.classes[claims[claims >= 0]], found.classes[claims >= 0]), 1)
        np.add.at(matrix, (classes, found.classes[claims == FALSE_ALARM]), 1)
        np.add.at(matrix, (labels.classes[missed], classes), 1)
    return matrix


def _curve_figure(lines: list[tuple[str, dict[str, np.ndarray]]], x: str, y: str) -> Figure:
    figure = Figure((7, 5), layout="constrained")
    axes = figure.subplots()
    handles = [axes.plot(curve[x], curve[y], linewidth=1)[0] for _, curve in lines]
    handles[0].set(color="black", linewidth=2.5)
    axes.set(xlabel=x, ylabel=y, xlim=(0, 1), ylim=(0, 1.02), title=f"{y} against {x}, at IoU 0.5")
    axes.grid(alpha=0.3)
    figure.legend(handles, [name for name, _ in lines], loc="outside right upper")
    return figure


def _confusion_figure(scores: Scores, names: Sequence[str]) -> Figure:
    matrix = confusion(scores, len(names))
    side = min(4 + len(names) / 3, 20)
    figure = Figure((side + 1, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(matrix, cmap="Blues")
    axes.set_xticks(range(len(matrix)), [*names, "nothing"], rotation=90)
    axes.set_yticks(range(len(matrix)), [*names, "nothing"])
    axes.set(xlabel="found", ylabel="true", title=f"Boxes above {scores.conf:g}")
    for row, column in np.argwhere(matrix):
        colour = "white" if matrix[row, column] > matrix.max() / 2 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour)
    return figure


def save_plots(scores: Scores, names: Sequence[str], folder: Path) -> None:
    with rc_context({"text.parse_math": False}):  # a class name may hold dollar signs
        lines = list(curves(scores, names))
        figures = {
            "pr_curve.png": _curve_figure(lines, "recall", "precision"),
            "f1_curve.png": _curve_figure(lines, "threshold", "F1"),
            "confusion_matrix.png": _confusion_figure(scores, names),
        }
        for name, figure in figures.items():
            save_figure(figure, folder / name)


def save_history(history: Sequence[dict[str, float]], path: Path) -> None:
    """One panel for each figure of a training run, by epoch."""
    titles = list(dict.fromkeys(title for record in history for title in record))
    figure = Figure((11, 6), layout="constrained")
    for position, title in enumerate(titles, 1):
        points = [
            (epoch, record[title]) for epoch, record in enumerate(history, 1) if title in record
        ]
        axes = figure.add_subplot(-(-len(titles) // 3), 3, position, title=title, xlabel="epoch")
        axes.plot(*zip(*points, strict=True), marker=".")
        axes.grid(alpha=0.3)
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    write_file(path, picture.getvalue())
