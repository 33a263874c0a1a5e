"""Tracks for the source's results, and an event for each new conjunction."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from orbitrt.errors import FrameError
from orbitrt.service.config import Tracking
from orbitrt.service.memory import Shot
from orbitrt.service.messages import MOST_FOLLOWED, Answer
from orbitrt.service.telemetry import Telemetry
from orbitrt.tracking.calibration import load_rig
from orbitrt.tracking.scene import Record, Scene, shared_size

_REPEAT_SECONDS, _MOST_EVENTS_A_FRAME = 1.0, 8


class Watch:
    def __init__(self, settings: Tracking, telemetry: Telemetry) -> None:
        rig = load_rig([Path(name) for name in settings.cameras]) if settings.cameras else None
        self._scene = Scene(
            rig,
            settings.memory_seconds,
            settings.horizon_seconds,
            settings.margin_m,
            settings.full_every,
            spheres=settings.spheres,
        )
        self._telemetry, self._time = telemetry, float("-inf")
        self._told: dict[tuple[int, ...], float] = {}

    def narrowed(self, shots: Sequence[Shot]) -> list[Shot]:
        """Take in their time, and say of each where it is to be searched."""
        first, narrowed = shots[0], []
        # A reopened camera's first stamp may be a little before its last.
        self._time = max(self._time, first.captured if first.seconds is None else first.seconds)
        for side, shot in enumerate(shots):
            around = self._scene.expected(self._time, side)
            is_whole = around is None or len(around) > MOST_FOLLOWED
            narrowed.append(
                shot if is_whole else replace(shot, place=replace(shot.place, around=around))
            )
        return narrowed

    async def refined(self, shot: Shot, answer: Answer, side: int) -> Answer:
        if not self._scene.spheres:
            return answer
        frame, camera = shot.place.pixels, answer.model.camera
        found = await asyncio.to_thread(
            self._scene.refined, answer.found, frame, camera, self._time, side
        )
        return msgspec.structs.replace(answer, found=found)

    def annotate(
        self, shots: Sequence[Shot], answers: Sequence[Answer], boxes: Sequence[list[Record]]
    ) -> list[Record]:
        """Add tracks to the boxes, and return the conjunctions."""
        camera = answers[0].model.camera
        try:
            size = shared_size(camera, [each.place.pixels for each in shots])
            corners = (answer.found.xyxy for answer in answers)
            tracks = self._scene.update(self._time, size, *corners)
        except FrameError as error:
            self._telemetry.trouble("tracking", "bad_frame", f"no tracks: {error}")
            return []
        self._telemetry.troubles.pop("tracking", None)
        conjunctions = tracks.annotate(*boxes)
        self._tell(conjunctions)
        return conjunctions

    def _tell(self, conjunctions: list[Record]) -> None:
        self._told = {k: t for k, t in self._told.items() if self._time - t < _REPEAT_SECONDS}
        news = [each for each in conjunctions if tuple(each["tracks"]) not in self._told]
        for each in news[:_MOST_EVENTS_A_FRAME]:
            self._told[tuple(each["tracks"])] = self._time
            contact = (
                "" if each["contact_in_s"] is None else f"; contact in {each['contact_in_s']:.2f} s"
            )
            self._telemetry.event(
                "conjunction",
                "tracks {} and {} pass ".format(*each["tracks"])
                + f"{each['distance']:.3f} m apart in {each['closest_in_s']:.2f} s{contact}",
            )
