"""The `.cu` files, compiled by NVRTC for the GPU at hand and cached on disk."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from orbitrt.errors import EngineError, one_line
from orbitrt.files import read_cached, write_cached

SOURCES = Path(__file__).parent
KERNELS = {
    "preprocess.cu": ("begin_frame", "preprocess"),
    "postprocess.cu": ("collect", "finish_frame"),
}
_HEADER = "layout.cuh"


def _call(function: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:
        raise EngineError(f"NVRTC is missing ({one_line(error)}): install cuda-nvrtc") from error
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise EngineError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def version() -> str:
    return "{}.{}".format(*_call(nvrtc.nvrtcVersion))


def compile_kernels(file: str, architecture: str) -> bytes:
    source, header = ((SOURCES / name).read_bytes() for name in (file, _HEADER))
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17"]
    key = b"\0".join([source, header, *options, version().encode()])
    if cubin := read_cached(key):
        return cubin

    program = _call(
        nvrtc.nvrtcCreateProgram, source, file.encode(), 1, [header], [_HEADER.encode()]
    )

    def fetch(size: Callable[..., Any], content: Callable[..., Any]) -> bytes:
        buffer = bytearray(_call(size, program))
        _call(content, program, buffer)
        return bytes(buffer)

    try:
        _call(nvrtc.nvrtcCompileProgram, program, len(options), options)
        cubin = fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    except EngineError as error:
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode().strip("\0")
        raise EngineError(
            f"NVRTC {version()} cannot build {file} for {architecture}: {log}"
        ) from error
    finally:
        _call(nvrtc.nvrtcDestroyProgram, program)
    write_cached(key, cubin)
    return cubin
