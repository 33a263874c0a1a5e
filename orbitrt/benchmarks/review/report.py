"""A report's form. Every figure is in a column, and every column says how it was obtained."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from orbitrt.errors import OrbitrtError

Obtained = Literal["measured", "emulated", "predicted", "published", "assumed", "given"]
Row = dict[str, Any]


class Column(msgspec.Struct):
    """With no `obtained` it holds no figure, and names its row."""

    key: str
    heading: str
    obtained: Obtained | None = None


class Table(msgspec.Struct):
    """A value of None was not measured."""

    name: str
    title: str
    note: str
    columns: list[Column]
    rows: list[Row]

    def label(self, row: Row) -> str:
        return ", ".join(shown(row[c.key]) for c in self.columns if c.obtained is None)


class Verdict(msgspec.Struct):
    outcome: str
    obtained: Obtained | None
    text: str

    def __str__(self) -> str:
        return (
            f"{self.outcome.upper()}{f' ({self.obtained})' if self.obtained else ''}: {self.text}"
        )


class Report(msgspec.Struct):
    format_version: Literal[1]
    kind: Literal["latency", "dose"]
    question: str
    bundle: str
    target: str
    deadline_ms: float
    verdicts: list[Verdict]
    tables: list[Table]
    setting: dict[str, str]

    @classmethod
    def load(cls, path: Path) -> "Report":
        file = path / "report.json" if path.is_dir() else path
        try:
            return msgspec.json.decode(file.read_bytes(), type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise OrbitrtError(f"{file}: not a report of this orbitrt's: {error}") from error

    def table(self, name: str) -> Table | None:
        return next((table for table in self.tables if table.name == name), None)


def shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "not measured" if value is None else str(value)


def _changes(before: Table, after: Table) -> Iterator[str]:
    earlier = {before.label(row): row for row in before.rows}
    how = {column.key: column.obtained for column in before.columns}
    for row in after.rows:
        if (old := earlier.pop(after.label(row), None)) is None:
            yield f"  {after.label(row)}: only in the second"
            continue
        for column in after.columns:
            a, b = old.get(column.key), row.get(column.key)
            if column.obtained and a != b:
                are_numbers = all(isinstance(each, int | float) for each in (a, b))
                change = f", {b / a - 1:+.0%}" if a and b is not None and are_numbers else ""
                ways = dict.fromkeys(filter(None, (how.get(column.key), column.obtained)))
                yield (
                    f"  {after.label(row)}, {column.heading}: {shown(a)} -> {shown(b)}"
                    f"{change} ({', then '.join(ways)})"
                )
    yield from (f"  {label}: only in the first" for label in earlier)


def differences(before: Report, after: Report) -> list[str]:
    if before.kind != after.kind:
        raise OrbitrtError("only one of the two was made with --tid: give two of a kind")
    lines = [
        f"{key}: {before.setting.get(key)} -> {after.setting.get(key)}"
        for key in before.setting | after.setting
        if before.setting.get(key) != after.setting.get(key)
    ]
    for table in after.tables:
        empty = msgspec.structs.replace(table, rows=[])
        if changes := list(_changes(before.table(table.name) or empty, table)):
            lines += [table.title, *changes]
    return lines or ["no figure differs"]
