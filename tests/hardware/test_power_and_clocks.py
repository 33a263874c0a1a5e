import time

import pytest

from orbitrt import OrbitrtError
from orbitrt.hardware.clocks import Clocks, borrowed_clocks
from orbitrt.hardware.power import find_sensor
from tests.support.boards import clock_files, read_numbers, write_files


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
    with borrowed_clocks(tmp_path):
        assert read_numbers(tmp_path, usual) == usual


def test_holding_clocks_is_refused_off_a_jetson(tmp_path):
    with pytest.raises(OrbitrtError, match="no Jetson"), borrowed_clocks(tmp_path) as clocks:
        clocks.hold_up()
