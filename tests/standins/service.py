"""`orbitrt`, with a worker and a board that do what the files in $STANDIN say."""

import os
from pathlib import Path

from orbitrt import cli
from orbitrt.service import link, supervisor, upkeep

if __name__ == "__main__":
    controls = Path(os.environ["STANDIN"])
    link.WORKER_MODULE, upkeep.SYSTEM_ROOT = "tests.standins.worker", controls
    if (controls / "has-gpu").exists():
        supervisor.installed_backends = lambda: ["tensorrt", "openvino"]
    cli.main()
