"""`make bench-all`: every way in, on small and large inputs, beside the peer where it has one."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from orbitrt.benchmarks.findings import require_parts, write_measured
from orbitrt.benchmarks.peer import prepare
from orbitrt.benchmarks.survey import calls, routes
from orbitrt.benchmarks.survey.commands import Commands
from orbitrt.benchmarks.survey.material import INPUT_SIDE, Material
from orbitrt.benchmarks.survey.table import Row, as_markdown

log = logging.getLogger(__name__)

PARTS: dict[str, Callable[[Material], Iterator[Row]]] = {
    "python": calls.measure,
    "http": routes.measure,
    "running": lambda material: Commands(material).running(),
    "making": lambda material: Commands(material).making(),
    "training": lambda material: Commands(material).training(),
    "others": lambda material: Commands(material).others(),
}


def survey(python: Path, weights: Path, data: Path, parts: Sequence[str], out: Path) -> list[Row]:
    """Each part's rows are written as it ends."""
    require_parts(parts, PARTS)
    out, rows = out.absolute(), list[Row]()
    dataset, peers, ours = prepare(python.absolute(), weights, data, (INPUT_SIDE,) * 2, out)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        copy = shutil.copytree(ours[-1].model, Path(scratch, "bundle"))
        material = Material(replace(ours[-1], model=copy), peers, dataset, Path(scratch))
        for part in parts:
            first = len(rows)
            for row in PARTS[part](material):
                log.info("%s", as_markdown([row]).splitlines()[-1])
                rows.append(row)
            write_measured(out / f"survey-{part}.json", rows=rows[first:])
    return rows
