from dataclasses import replace

import pytest

from orbitrt.hardware.diagnosis import diagnose
from orbitrt.hardware.jetson import Clock, read_board
from orbitrt.hardware.timer import take_turns

CPU, GPU = "sys/devices/system/cpu/cpufreq/policy0/scaling_", "sys/class/devfreq/17000000.gpu/"
BOARD = {
    "proc/device-tree/model": "NVIDIA Jetson Orin Nano Developer Kit Super\0",
    "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n",
    "etc/nvpmodel.conf": "# < POWER_MODEL ID=id_num NAME=mode_name >\n"
    "< POWER_MODEL ID=0 NAME=15W >\n"
    "< POWER_MODEL ID=1 NAME=25W >\n< POWER_MODEL ID=2 NAME=MAXN_SUPER >\n",
    "var/lib/nvpmodel/status": "pmode:0002",
    **{f"{CPU}{key}_freq": "1728000\n" for key in ("cur", "min", "max")},
    **{f"{GPU}{key}_freq": "1020000000\n" for key in ("cur", "min", "max")},
    "sys/class/thermal/thermal_zone0/temp": "48906\n",
    "sys/class/thermal/thermal_zone1/temp/unreadable": "",
    "sys/class/hwmon/hwmon3/oc1_event_cnt": "0\n",
}


def sysfs(root, changes=()):
    for name, content in (BOARD | dict(changes)).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)
    return root


def test_a_healthy_board(tmp_path):
    board = read_board(sysfs(tmp_path))
    assert (board.l4t, board.jetpack, board.power_mode) == ("36.4.3", "6.2", "MAXN_SUPER")
    assert board.clocks == {"CPU": Clock(1728, 1728, 1728), "GPU": Clock(1020, 1020, 1020)}
    assert board.traps() == []
    assert "6.2 (L4T 36.4.3)" in str(diagnose(tmp_path))


def test_another_machine_is_no_board(tmp_path):
    assert read_board(tmp_path) is None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"var/lib/nvpmodel/status": "pmode:0000"}, "mode is 15W"),
        ({f"{GPU}min_freq": "306000000"}, "jetson_clocks"),
        (
            {"etc/nv_tegra_release": "# R35 (release), REVISION: 4.1, GCID: 1"},
            "JetPack 6.1 or later",
        ),
        ({"sys/class/thermal/thermal_zone0/temp": "96000"}, "96 C"),
        ({"sys/class/hwmon/hwmon3/oc1_event_cnt": "12"}, "12 times"),
    ],
)
def test_each_trap_of_the_board(changes, words, tmp_path):
    (trap,) = read_board(sysfs(tmp_path, changes)).traps()
    assert words in trap


@pytest.mark.parametrize(
    ("packages", "unavailable", "words"),
    [
        ({"cuda-bindings": "13.0.3"}, {}, "cuda-bindings<13"),
        ({"onnxruntime-gpu": "1.23.0", "numpy": "2.2.6"}, {}, "numpy<2"),
        ({"onnxruntime-gpu": "1.23.0", "onnxruntime": "1.23.2"}, {}, "overwrite each other"),
        ({}, {"tensorrt": "tensorrt is not installed"}, "make flight"),
        ({}, {"tensorrt": "libnvdla_compiler.so: cannot open"}, "nvidia-l4t-dla-compiler"),
    ],
)
def test_each_trap_of_the_install(packages, unavailable, words, tmp_path):
    (trap,) = replace(diagnose(sysfs(tmp_path)), packages=packages, unavailable=unavailable).traps()
    assert words in trap


def test_rivals_take_turns_in_alternating_order():
    order = []
    rivals = {name: lambda name=name: order.append(name) or [len(order)] for name in "ab"}
    timings = take_turns(rivals, rounds=3)
    assert "".join(order) == "abbaab" and timings["a"].samples_ms == (1, 4, 5)
    assert timings["a"].p50_ms == 4
