"""Writes toolbox.json from Robotics Toolbox for Python, which is too large to install for tests."""

import json
from math import pi
from pathlib import Path

import numpy as np
import roboticstoolbox as rtb

# d, a, alpha and offset: the paper's Table 10, and an arm with nothing regular about it.
TABLES = {
    "paper": [
        (0.5, 0.2, -pi / 2, 0),
        (0, 0.79, 0, -pi / 2),
        (0, 0.14, -pi / 2, 0),
        (0.78, 0, pi / 2, 0),
        (0, 0, -pi / 2, 0),
        (0.104, 0, 0, 0),
    ],
    "odd": [(0.3, -0.1, 0.4, 0.2), (-0.2, 0.5, -1.1, 0), (0.1, 0.3, 2.0, -0.7), (0.2, 0.1, 0, 1)],
}

rng, cases = np.random.default_rng(0), {}
for name, table in TABLES.items():
    arm = rtb.DHRobot([rtb.RevoluteDH(*row) for row in table])
    angles = rng.uniform(-3, 3, (4, len(table))).round(2)
    cases[name] = {
        "table": table,
        "angles": angles.tolist(),
        "poses": [arm.fkine(each).A.round(9).tolist() for each in angles],
        "jacobians": [arm.jacob0(each).round(9).tolist() for each in angles],
    }
text = json.dumps({"version": rtb.__version__, **cases})
Path(__file__).with_suffix(".json").write_text(text + "\n")
