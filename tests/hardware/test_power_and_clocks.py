import time

import pytest

from orbitrt import OrbitrtError
from orbitrt.benchmarks.campaign.launching import wait_for
from orbitrt.hardware.clocks import Clocks, borrowed_clocks, restore_after_a_kill
from orbitrt.hardware.power import find_sensor, tegrastats_watts
from tests.support.boards import MEMORY_CAP, clock_files, jetson, read_numbers, write_files


def test_the_whole_modules_rail_is_read_whatever_its_number(tmp_path):
    hwmon = tmp_path / "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon7"
    write_files(hwmon, {"in1_label": "VDD_SOC", "in1_input": 5000, "curr1_input": 1})
    assert find_sensor(tmp_path) is None
    write_files(hwmon, {"in2_label": "VDD_IN", "in2_input": 5000, "curr2_input": 1200})
    sensor = find_sensor(tmp_path)
    assert sensor.watts() == 6
    (hwmon / "curr2_input").unlink()
    assert sensor.watts() is None


def test_rapl_counts_packages_alone_across_a_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", iter(range(0, 99, 2)).__next__)
    for zone, name in (("0", "package-0"), ("0:0", "core")):
        files = {"name": name, "energy_uj": 90 * 10**6, "max_energy_range_uj": 10**8}
        write_files(tmp_path / f"sys/class/powercap/intel-rapl:{zone}", files)
    sensor = find_sensor(tmp_path)
    for zone in tmp_path.glob("sys/class/powercap/*"):
        write_files(zone, {"energy_uj": 20 * 10**6})
    assert sensor.watts() == 15


def test_clocks_come_back_after_an_error_and_after_a_kill(tmp_path):
    usual = clock_files()
    write_files(tmp_path, usual)
    with pytest.raises(ZeroDivisionError), borrowed_clocks(tmp_path) as clocks:
        clocks.hold_up()
        assert read_numbers(tmp_path, usual) == clock_files(floor=1020)
        with pytest.raises(OrbitrtError, match="another orbitrt"), borrowed_clocks(tmp_path):
            pass
        raise ZeroDivisionError
    assert read_numbers(tmp_path, usual) == usual
    Clocks(tmp_path).hold_up()  # and is killed
    restore_after_a_kill(tmp_path)
    assert read_numbers(tmp_path, usual) == usual


def test_holding_clocks_is_refused_off_a_jetson(tmp_path):
    with pytest.raises(OrbitrtError, match="no Jetson"), borrowed_clocks(tmp_path) as clocks:
        clocks.hold_up()


def test_slowed_clocks_take_the_step_below_and_are_read_back(tmp_path):
    usual = clock_files() | {MEMORY_CAP: 3199000000}
    with borrowed_clocks(jetson(tmp_path)) as clocks:
        reached = clocks.slow_to({"CPU": 0.25, "GPU": 0.55, "memory": 0.9})
        assert reached == pytest.approx({"CPU": 0.2, "GPU": 0.5, "memory": 2133 / 3199})
        assert clocks.slow_to({"GPU": 0.7}) == {"GPU": 0.7}  # of the mode's, not of the last
        stuck = tmp_path / "sys/class/devfreq/17000000.gpu/cur_freq"
        stuck.unlink()
        stuck.write_text("1020000000")
        with pytest.raises(OrbitrtError, match="reads 1020000000"):
            clocks.slow_to({"GPU": 0.5})
    assert read_numbers(tmp_path, usual) == usual


def test_every_line_of_the_real_tegrastats_logs_is_read(shared):
    files = [p for p in (shared / "data/orin").rglob("*") if b"GR3D_FREQ" in _start_of(p)]
    watts = [tegrastats_watts(line) for path in files for line in path.read_text().splitlines()]
    assert len(files) == 3 and all(4 < each < 26 for each in watts)


def _start_of(path):
    return path.read_bytes()[:300] if path.is_file() else b""


def test_tegrastats_serves_where_the_sensors_files_do_not(tmp_path, monkeypatch):
    line = "RAM 1/2MB VDD_IN 5649mW/6623mW/9000mW VDD_SOC 1642mW/1753mW"
    write_files(tmp_path, {"tegrastats": f"#!/bin/sh\necho '{line}'\nexec /bin/sleep 5"})
    (tmp_path / "tegrastats").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert wait_for(find_sensor(tmp_path).watts, "a line") == 5.649
    assert tegrastats_watts("VDD_GPU_SOC 2399mW/2399mW") is None
