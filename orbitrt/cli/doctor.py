def doctor() -> None:
    """Report this machine's versions, backends, power mode and clocks, and the known traps."""
    from orbitrt.hardware.diagnosis import diagnose

    print(diagnose())
