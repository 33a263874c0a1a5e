"""Errors that a user can mend. Each message names the cause and the mend in one line."""

from collections.abc import Iterator
from contextlib import contextmanager


class OrbitrtError(Exception):
    """The base of every error that orbitrt raises on purpose."""


class FrameError(OrbitrtError):
    """One frame cannot be used; the next one may be fine."""


class TooLargeError(FrameError):
    """A frame, or a request, is past a stated limit."""


class SourceError(OrbitrtError):
    """A source of frames has failed; opening it again may help."""


class UnavailableError(OrbitrtError):
    """The service cannot answer now; later it may."""


class EngineError(OrbitrtError):
    """An engine could not be built or run, or gave an impossible answer."""


class NotBuiltError(EngineError):
    """An engine is missing or stale, and building it would take minutes."""


class GateError(OrbitrtError):
    """An engine lost more accuracy than is allowed."""


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split())


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into the command that installs what is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise OrbitrtError(
            f"{error.name} is not installed: run `pip install '.[{extra}]'` in the orbitrt "
            f"checkout, or put [{extra}] after the name of its wheel"
        ) from error
    except ImportError as error:
        raise OrbitrtError(f"{error.name} cannot be loaded: {one_line(error)}") from error
