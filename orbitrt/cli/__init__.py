"""The command line. Commands import what they need when they run, so that help is instant."""

import logging
import os
import signal
import sys
import warnings

import typer

from orbitrt.cli import (
    bench,
    bench_peer,
    bench_train,
    build,
    campaign,
    capture,
    compress,
    detect,
    doctor,
    evaluate,
    export,
    orin,
    render,
    results,
    selftest,
    serve,
    track,
    train,
)
from orbitrt.errors import OrbitrtError, one_line

app = typer.Typer(
    help="Build, check and run spacecraft and debris detectors for the Jetson Orin Nano.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(render.render)
app.command()(train.train)
app.command()(export.export)
app.command()(compress.compress)
app.command()(build.build)
app.command()(detect.detect)
app.command("eval")(evaluate.evaluate)
app.command()(track.track)
app.command()(capture.capture)
app.command()(capture.train_forecast)
app.command()(serve.serve)
app.command()(results.results)
app.command()(doctor.doctor)
app.command()(selftest.selftest)
app.command()(bench.bench)
app.command()(bench.compare)
app.command()(orin.predict)
app.command()(orin.fit_orin)
app.command()(campaign.campaign)
app.command()(capture.bench_capture)
app.command()(bench_peer.bench_peer)
app.command()(bench_peer.bench_all)
app.command()(bench_train.bench_train)


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps sys.stderr to print above itself.
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        print(prefix + record.getMessage(), file=sys.stderr)


def run(command: typer.Typer) -> None:
    """Run a command so that a user's mistake, a full disk or Ctrl-C ends in one line."""
    log = logging.getLogger("orbitrt")
    log.handlers, log.propagate = [_StandardError()], False
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module="PIL")  # we report a bad image ourselves
    # Importing ModelOpt sets both off, and neither is about anything that a user did.
    warnings.filterwarnings("ignore", "`torch.jit")
    logging.getLogger("torch.utils.cpp_extension").disabled = True
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

    def interrupt(number: int, _: object) -> None:
        log.error("interrupted: nothing was left half-written")
        sys.exit(128 + number)

    hang_up = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)  # nohup
    for number in (signal.SIGINT, signal.SIGTERM, *hang_up):
        signal.signal(number, interrupt)
    try:
        command()
    except OrbitrtError as error:
        log.error("%s", one_line(error))
        sys.exit(1)
    except OSError as error:
        log.error("%s: %s", error.filename or "standard output", error.strerror)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would fail again, flushing it
        sys.exit(1)


def main() -> None:
    run(app)
