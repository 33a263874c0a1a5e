"""Stand-in sysfs trees."""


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


def read_numbers(root, names):
    return {name: int((root / name).read_text()) for name in names}
