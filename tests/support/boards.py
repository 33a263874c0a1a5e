"""Stand-in sysfs trees."""

MEMORY_CAP = "sys/kernel/nvpmodel_clk_cap/emc"


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def clock_files(floor=306, ceiling=1020):
    folders = {
        "sys/devices/system/cpu/cpufreq/policy0/scaling_": 10**3,
        "sys/devices/system/cpu/cpufreq/policy4/scaling_": 10**3,
        "sys/class/devfreq/17000000.gpu/": 10**6,
    }
    limits = {"min": floor, "max": ceiling}
    return {
        f"{f}{end}_freq": mhz * unit for f, unit in folders.items() for end, mhz in limits.items()
    }


def jetson(root):
    """A JetPack 6 board whose clocks are at once where their ceilings are."""
    write_files(root, clock_files())
    for ceiling in root.glob("sys/**/*max_freq"):
        prefix, unit = ceiling.name.removesuffix("max_freq"), int(ceiling.read_text()) // 1020
        ceiling.with_name(f"{prefix}cur_freq").symlink_to(ceiling)
        steps = " ".join(str(mhz * unit) for mhz in range(204, 1021, 102))
        ceiling.with_name(f"{prefix}available_frequencies").write_text(steps)
    hwmon = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"
    files = {
        f"{hwmon}/in1_label": "VDD_IN",
        f"{hwmon}/in1_input": 5000,
        f"{hwmon}/curr1_input": 1500,
    }
    files |= {"proc/device-tree/model": "NVIDIA Jetson Orin Nano", MEMORY_CAP: 3199000000}
    return write_files(root, files)


def read_numbers(root, names):
    return {name: int((root / name).read_text()) for name in names}
