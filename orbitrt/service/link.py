"""One worker as the service sees it: a request, a reply, and a limit on the wait between."""

import asyncio
import math
import socket
import time
from contextlib import suppress

import msgspec

from orbitrt.errors import EngineError, FrameError, NotBuiltError
from orbitrt.service import child, messages
from orbitrt.service.messages import Failed, Load, Ready, Reply

WORKER_MODULE = "orbitrt.service.worker"
_LOAD_SECONDS, _BUILD_SECONDS = 60, 3600


class WorkerLostError(EngineError):
    """It crashed or hung, which says nothing against the answers that it gave before."""


class WorkerHungError(WorkerLostError):
    pass


class Link:
    """One request at a time. `lost` gives the error that ended the worker."""

    ready: Ready

    def __init__(self, load: Load) -> None:
        self.load, self._loop = load, asyncio.get_running_loop()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = child.spawn(WORKER_MODULE, [theirs.fileno()])
        self._socket.setblocking(False)
        self._buffer = memoryview(bytearray(messages.MOST_BYTES))
        self._reply: asyncio.Future[Reply] | None = None
        self.lost: asyncio.Future[EngineError] = self._loop.create_future()
        self.last_heard = time.monotonic()
        self._loop.add_reader(self._socket.fileno(), self._receive)

    @classmethod
    async def start(cls, load: Load) -> "Link":
        """A worker whose engines have passed their golden frames."""
        link = cls(load)
        try:
            ready = await link.ask(load, _BUILD_SECONDS if load.may_build_slowly else _LOAD_SECONDS)
        except BaseException:
            link.end()
            raise
        assert isinstance(ready, Ready)
        link.ready = ready
        return link

    async def ask(
        self, request: messages.Request, seconds: float, descriptor: int | None = None
    ) -> Reply:
        if self._reply is not None:  # whoever asked last was cancelled, and its reply is still due
            with suppress(EngineError, FrameError):
                await asyncio.shield(self._reply)
        if self.lost.done():
            raise self.lost.result()
        reply = self._reply = self._loop.create_future()
        self._timer = self._loop.call_later(seconds, self._time_out, seconds)
        with suppress(OSError):  # a worker that has gone is noticed by `_receive`
            if descriptor is None:
                self._socket.send(messages.encode(request))
            else:
                socket.send_fds(self._socket, [messages.encode(request)], [descriptor])
        return await asyncio.shield(reply)

    def _time_out(self, seconds: float) -> None:
        self._receive()  # it may be this process that was held up
        if self._reply is not None:
            digits = max(1 - int(math.log10(seconds)), 0)
            self.end(WorkerHungError(f"the worker gave no answer in {seconds:.{digits}f} s"))

    def _receive(self) -> None:
        try:
            reply = messages.decode_reply(self._buffer[: self._socket.recv_into(self._buffer)])
        except BlockingIOError:
            return
        except (OSError, msgspec.DecodeError):
            self.end(WorkerLostError("the worker died"))
            return
        self.last_heard = time.monotonic()
        if not isinstance(reply, Failed):
            self._settle(reply)
        elif reply.cause == "frame":
            self._settle(FrameError(reply.message))
        else:
            self.end((NotBuiltError if reply.cause == "not built" else EngineError)(reply.message))

    def _settle(self, outcome: Reply | Exception) -> None:
        reply, self._reply = self._reply, None
        if reply is not None:
            self._timer.cancel()
            if isinstance(outcome, Exception):
                reply.set_exception(outcome)
                reply.exception()  # or asyncio complains when nobody is left to ask
            else:
                reply.set_result(outcome)

    def end(self, error: EngineError | None = None) -> None:
        if not self.lost.done():
            self.lost.set_result(error or WorkerLostError("the worker was stopped"))
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            child.end(self.process)
            self._settle(self.lost.result())
