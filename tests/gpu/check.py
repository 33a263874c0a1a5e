"""`make gpu-check`: the GPU tests, then the timings. A missed target is reported, not a failure."""

import json
import sys
from pathlib import Path

import pytest
import torch

from orbitrt.files import write_file

REPORT = Path("build/gpu-check.json")


def main():
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU, so nothing was checked")
    if status := pytest.main(["-q", str(Path(__file__).parent)]):
        sys.exit(status)
    from tests.gpu.benchmark import measure

    report = measure()
    write_file(REPORT, json.dumps(report, indent=2).encode())
    targets = report.pop("targets")
    print(json.dumps(report, indent=2))
    for name, value, relation, target in targets:
        met = value < target if relation == "<" else value >= target
        print(f"{name}: {value:.1f} (target {relation} {target}) {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
