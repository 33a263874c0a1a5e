"""The on-board loop: the sources' frames, through the worker, to the outputs."""

import time
from typing import TYPE_CHECKING

from orbitrt.errors import EngineError, FrameError, UnavailableError
from orbitrt.service.memory import Shot
from orbitrt.service.messages import Answer
from orbitrt.service.sources.rig import Rig
from orbitrt.service.supervisor import Supervisor
from orbitrt.service.telemetry import Telemetry

if TYPE_CHECKING:
    from orbitrt.service.watch import Watch


class Feed:
    def __init__(
        self, rig: Rig, supervisor: Supervisor, telemetry: Telemetry, stale_seconds: float
    ) -> None:
        self._rig, self._supervisor, self._telemetry = rig, supervisor, telemetry
        self._stale_seconds = stale_seconds
        self.is_busy = self.is_stopping = False
        self.watch: Watch | None = None

    async def _answer(self, shot: Shot) -> Answer | None:
        """A file's frame waits for a worker. A live one does not, since a newer one will come."""
        supervisor, telemetry = self._supervisor, self._telemetry
        try:
            if not self._rig.is_live:
                return await supervisor.detect(shot.place, steers=True)
            if supervisor.shift is None or time.monotonic() - shot.captured > self._stale_seconds:
                raise EngineError("no worker was there in time")
            answer = await supervisor.detect_once(supervisor.shift, shot.place, steers=True)
            telemetry.troubles.pop("frames", None)
            return answer
        except EngineError:
            telemetry.drop("no worker")
        except (FrameError, UnavailableError) as error:
            telemetry.drop("bad frame")
            if not self._rig.is_live:
                telemetry.event("bad_frame", f"{shot.source}: {error}")
            elif shot.is_intact():
                telemetry.trouble("frames", "bad_frame", f"{shot.source}: {error}")
        return None

    async def _serve(self, shots: list[Shot]) -> None:
        answers, watch = [], self.watch
        for side, shot in enumerate(watch.narrowed(shots) if watch else shots):
            if (answer := await self._answer(shot)) is None:
                return
            answer = await watch.refined(shot, answer, side) if watch else answer
            if not shot.is_intact():
                self._telemetry.drop("overwritten")
                return
            answers.append(answer)
        pair = self._telemetry.last_id + 1 if len(shots) == 2 else None
        boxes = [answer.found.to_json(answer.model.names) for answer in answers]
        conjunctions = watch.annotate(shots, answers, boxes) if watch else None
        for shot, answer, its_boxes in zip(shots, answers, boxes, strict=True):
            self._telemetry.result(shot, answer, pair, its_boxes, conjunctions or None)
            conjunctions = None

    async def run(self) -> None:
        while not self.is_stopping:
            await self._supervisor.serving()
            if not (shots := await self._rig.next()):
                return
            self.is_busy = True
            await self._serve(shots)
            self.is_busy = False
