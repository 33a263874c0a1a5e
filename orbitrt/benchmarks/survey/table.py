"""The survey's rows, and the two things that none may be: behind the peer, or worse than linear."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

# For the machine's drift between one size's turn and the next's.
_GROWTH_ALLOWED = 1.25


@dataclass(frozen=True)
class Row:
    """`amount` is the size of the input, to compare with the job's other rows; 0 if it has none."""

    job: str
    size: str
    amount: float
    ms: float
    peer: str = ""
    peer_ms: float | None = None


def _time(ms: float) -> str:
    return f"{ms / 1e3:.3g} s" if ms >= 999.5 else f"{ms:.3g} ms"


def as_markdown(rows: Sequence[Row]) -> str:
    lines = ["| Job | Input | orbitrt | Peer | Lead |", "|---|---|---|---|---|"]
    for earlier, row in zip([None, *rows], rows, strict=False):
        job = "" if earlier and earlier.job == row.job else row.job
        peer = f"{row.peer} {_time(row.peer_ms)}" if row.peer_ms else ""
        lead = f"{row.peer_ms / row.ms:.2f}x" if row.peer_ms else ""
        lines.append(f"| {job} | {row.size} | {_time(row.ms)} | {peer} | {lead} |")
    return "\n".join(lines)


def gaps(rows: Sequence[Row]) -> list[str]:
    behind = [
        f"{row.job}, {row.size}: {row.ms / row.peer_ms:.2f} times as long as {row.peer}"
        for row in rows
        if row.peer_ms and row.ms > row.peer_ms
    ]
    steep = [
        f"{a.job}: {b.ms / a.ms:.1f} times as long for {b.amount / a.amount:.1f} times the input"
        for a, b in pairwise(rows)
        if a.job == b.job and 0 < a.amount < b.amount
        if b.ms / a.ms > _GROWTH_ALLOWED * b.amount / a.amount
    ]
    return behind + steep
