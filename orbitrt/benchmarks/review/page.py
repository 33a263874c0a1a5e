"""A report as one HTML file, with its charts inside it."""

import base64
import io
from collections.abc import Callable
from pathlib import Path

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orbitrt.benchmarks.review.report import Report, Table, shown
from orbitrt.files import write_file
from orbitrt.runtime.bundle import to_json


def _how(table: Table, key: str) -> str:
    return str(next(column.obtained for column in table.columns if column.key == key))


def _latency_chart(axes: Axes, report: Report, table: Table) -> None:
    places = range(len(table.rows))
    axes.barh(places, [row["p50_ms"] for row in table.rows], 0.55, label="p50, measured here")
    axes.plot(
        [row["p99_ms"] for row in table.rows], places, "k|", ms=16, label="p99, measured here"
    )
    if predicted := report.table("orin"):
        ms, low, high = (
            [row[key] for row in predicted.rows] for key in ("ms", "low_ms", "high_ms")
        )
        band = [[abs(a - b) for a, b in zip(ms, end, strict=True)] for end in (low, high)]
        axes.errorbar(
            ms, places, xerr=band, fmt="o", color="C1", label=f"{report.target}, predicted"
        )
    axes.axvline(report.deadline_ms, color="C3", linestyle="--", label="deadline")
    axes.set_yticks(places, [row["variant"] for row in table.rows])
    axes.set(xlabel="ms", xlim=(0, None))
    axes.invert_yaxis()


def _dose_chart(axes: Axes, report: Report, table: Table) -> None:
    for engine, label in (("fixed", "fixed engine"), ("governed", "with the governor")):
        rows = [row for row in table.rows if row["engine"] == engine]
        krads = [row["krad"] for row in rows]
        axes.plot(
            krads,
            [row["p99_ms"] for row in rows],
            "o-",
            label=f"{label}: p99, {_how(table, 'p99_ms')}",
        )
    if table.rows[0]["orin_ms"]:
        predicted = [row["orin_ms"] for row in table.rows if row["engine"] == "fixed"]
        axes.plot(krads, predicted, "s:", label=f"{report.target}: engine, predicted")
    axes.axhline(report.deadline_ms, color="C3", linestyle="--", label="deadline")
    axes.set(
        xlabel=f"total dose, krad (its effect on the clocks is {_how(table, 'clocks')})",
        ylabel="ms",
        ylim=(0, None),
    )


def _flips_chart(axes: Axes, _: Report, table: Table) -> None:
    for column in table.columns[1:]:
        axes.plot(
            [str(row["flips"]) for row in table.rows],
            [row[column.key] for row in table.rows],
            "o-",
            label=f"{column.key.upper()}, emulated",
        )
    axes.set(xlabel="bits flipped", ylabel="mAP50-95", ylim=(0, None))


_CHARTS: dict[str, Callable[[Axes, Report, Table], None]] = {
    "paced": _latency_chart,
    "doses": _dose_chart,
    "flips": _flips_chart,
}


def chart(report: Report, table: Table) -> bytes:
    figure, picture = Figure((9, 3), layout="constrained"), io.BytesIO()
    _CHARTS[table.name](axes := figure.subplots(), report, table)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()


def write(report: Report, folder: Path) -> None:
    write_file(folder / "report.json", to_json(report))
    charts = {
        t.name: base64.b64encode(chart(report, t)).decode()
        for t in report.tables
        if t.name in _CHARTS
    }
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        report=report, charts=charts, shown=shown
    )
    write_file(folder / "report.html", page.encode(errors="backslashreplace"))
