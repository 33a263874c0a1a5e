"""One source, or a synchronised pair, as a series of sets of frames."""

import re
from collections.abc import Sequence
from pathlib import Path

from orbitrt.service.memory import Shot
from orbitrt.service.sources import Source
from orbitrt.service.sources.files import FolderSource
from orbitrt.service.telemetry import Telemetry

_MISSES_TO_REPORT = 30


def _number(shot: Shot) -> tuple[int, int] | None:
    numbers = re.findall(r"\d{1,30}", Path(shot.source).stem)
    return (int(numbers[-1]), shot.frame) if numbers else None


class Rig:
    """Live frames pair by capture time, files in folders by number, and the rest in order."""

    def __init__(self, sources: Sequence[Source], within: float, telemetry: Telemetry) -> None:
        self._sources, self._within, self._telemetry = sources, within, telemetry
        self.is_live = all(source.is_live for source in sources)
        self._by_number = all(isinstance(source, FolderSource) for source in sources)

    def _behind(self, first: Shot, second: Shot) -> int | None:
        """Which of the two has no partner, if either."""
        if self.is_live and abs(first.captured - second.captured) > self._within:
            return int(first.captured > second.captured)
        if self._by_number and (a := _number(first)) and (b := _number(second)) and a != b:
            return int(a > b)
        return None

    async def next(self) -> list[Shot]:
        """Empty once a source has ended."""
        shots: dict[int, Shot] = {}
        # Files first, so that a live frame does not grow old waiting for one.
        for side in sorted(range(len(self._sources)), key=lambda n: self._sources[n].is_live):
            if (shot := await self._sources[side].next()) is None:
                return []
            shots[side] = shot
        misses = 0
        while len(shots) == 2 and (behind := self._behind(shots[0], shots[1])) is not None:
            self._telemetry.drop("unpaired")
            if not self.is_live:
                self._telemetry.event("unpaired", shots[behind].source)
            elif (misses := misses + 1) == _MISSES_TO_REPORT:
                detail = f"no two frames are within {self._within * 1e3:g} ms of each other"
                self._telemetry.trouble("pair", "unpaired", detail)
            if (shot := await self._sources[behind].next()) is None:
                return []
            shots[behind] = shot
        self._telemetry.troubles.pop("pair", None)
        return [shots[side] for side in sorted(shots)]
