"""What is installed here, what can run, and what is known to go wrong with that combination."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import orbitrt
from orbitrt.errors import OrbitrtError, one_line
from orbitrt.hardware.jetson import Board, read_board
from orbitrt.runtime.backends import BACKEND_NAMES, load_backend

_PACKAGES = ("numpy", "onnxruntime", "onnxruntime-gpu", "cuda-bindings", "nvidia-modelopt", "torch")


@dataclass(frozen=True)
class Diagnosis:
    system: str
    packages: dict[str, str]
    board: Board | None
    ready: dict[str, str]
    """The backends that can run, fastest first, with their versions and devices."""
    unavailable: dict[str, str]

    def traps(self) -> list[str]:
        board, packages, traps = self.board, self.packages, []
        if {"onnxruntime", "onnxruntime-gpu"} <= packages.keys():
            traps.append(
                "onnxruntime and onnxruntime-gpu overwrite each other: uninstall both, install one"
            )
        if board is None:
            return traps
        if (reason := self.unavailable.get("tensorrt")) is not None:
            mend = "install it with `make flight`, whose environment sees JetPack's TensorRT"
            if "libnvdla_compiler" in reason:
                mend = "run `sudo apt install nvidia-l4t-dla-compiler` on the host"
            traps.append(f"TensorRT cannot run, so `auto` will not use the GPU: {mend}")
        if (board.l4t or "").startswith("36."):
            if not packages.get("cuda-bindings", "12.").startswith("12."):
                traps.append("JetPack 6 has CUDA 12: install 'cuda-bindings<13'")
            if "onnxruntime-gpu" in packages and packages.get("numpy", "").startswith("2."):
                traps.append("JetPack 6's onnxruntime-gpu fails under numpy 2: install 'numpy<2'")
        return traps + board.traps()

    def facts(self) -> dict[str, str]:
        rows = {"system": self.system, **self.packages}
        if board := self.board:
            rows["board"] = board.model or "a Jetson"
            rows["JetPack"] = f"{board.jetpack or 'unknown'} (L4T {board.l4t or 'unknown'})"
            rows["power mode"] = board.power_mode or "unknown"
            for name, clock in board.clocks.items():
                rows[f"{name} clock"] = f"{clock.now_mhz} MHz ({clock.min_mhz} to {clock.max_mhz})"
        else:
            rows["board"] = "not a Jetson"
        return rows

    def __str__(self) -> str:
        rows = self.facts()
        for name in BACKEND_NAMES:
            rows[f"backend {name}"] = self.ready.get(name) or f"no: {self.unavailable[name]}"
        rows["auto chooses"] = next(iter(self.ready), "nothing")
        lines = [f"{name:26}{value}" for name, value in rows.items()]
        return "\n".join([*lines, *(f"trap: {trap}" for trap in self.traps())])


def diagnose(root: Path = Path("/")) -> Diagnosis:
    packages, ready, unavailable = {"orbitrt": orbitrt.__version__}, {}, {}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    for name in BACKEND_NAMES:
        try:
            ready[name] = load_backend(name).fingerprint()
        except OrbitrtError as error:
            unavailable[name] = one_line(error)
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return Diagnosis(system, packages, read_board(root), ready, unavailable)
