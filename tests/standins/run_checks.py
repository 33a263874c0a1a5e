"""The kernels' checks over the stand-in driver, for a process with a sanitizer or other bindings.

Usage: python -m tests.standins.run_checks LIBRARY
"""

import sys
from functools import partial

import cv2
import pytest

from orbitrt.runtime.cuda import checks
from orbitrt.runtime.cuda.device import Device
from tests.standins.driver import DeviceArray, Gpu

cv2.setNumThreads(0)  # its threads are not instrumented
gpu = Gpu(sys.argv[1]).install(pytest.MonkeyPatch())
print(checks.check_postprocess(Device(), seed=1))
print(checks.check_preprocess(Device(), seed=1, place=partial(DeviceArray, gpu)))
