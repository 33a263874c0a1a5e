"""The command line, run in this process."""

import io
import logging
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import pytest

from orbitrt import cli


@dataclass
class Finished:
    status: int
    stdout: str
    stderr: str

    @property
    def error(self):
        """The one line that a failure must end with."""
        lines = self.stderr.splitlines()
        assert self.status == 1 and [x for x in lines if x.startswith("error: ")] == lines[-1:], (
            lines
        )
        return lines[-1]


def run(*arguments):
    log, out, err = logging.getLogger("orbitrt"), io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["orbitrt", *map(str, arguments)]),
        mock.patch.object(signal, "signal"),
        mock.patch.multiple(log, handlers=[], propagate=True),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        cli.main()
    return Finished(ended.value.code or 0, out.getvalue(), err.getvalue())
