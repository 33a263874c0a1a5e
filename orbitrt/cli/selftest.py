import logging
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from orbitrt.cli import options

log = logging.getLogger(__name__)


def selftest(
    bundle: options.Bundle = Path("build/int8"),
    backend: Annotated[
        str, Option(help="Never auto: a board must not pass on its CPU.")
    ] = "tensorrt",
    out: Annotated[Path | None, Option(help="The result. [default: selftest-TIME.json]")] = None,
) -> None:
    """Accept a board: kernels against the CPU, an engine in each precision, and graph replay."""
    from orbitrt.files import sha256, write_file
    from orbitrt.hardware.diagnosis import diagnose
    from orbitrt.hardware.selftest import run_selftest
    from orbitrt.runtime.backends import load_backend
    from orbitrt.runtime.bundle import MANIFEST, Bundle, to_json

    started, machine = datetime.now(timezone.utc), diagnose()
    outcomes = run_selftest(Bundle.open(bundle), load_backend(backend))
    passed = all(outcome.passed for outcome in outcomes)
    result = {
        "passed": passed,
        "started": started,
        "backend": backend,
        "manifest_sha256": sha256((bundle / MANIFEST).read_bytes()),
        "machine": machine,
        "traps": machine.traps(),
        "checks": outcomes,
    }
    out = out or Path(f"selftest-{started:%Y%m%dT%H%M%SZ}.json")
    write_file(out, to_json(result))
    log.info("%s on %s: the result is in %s", "PASSED" if passed else "FAILED", backend, out)
    raise Exit(0 if passed else 1)
