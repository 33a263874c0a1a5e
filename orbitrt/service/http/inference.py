"""The Open Inference Protocol's requests and responses, with Triton's binary tensors."""

import base64
import binascii
import math
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Raw, field
from starlette.responses import Response

from orbitrt.errors import FrameError
from orbitrt.runtime.detections import Detections
from orbitrt.service.memory import Memory, Place
from orbitrt.service.records import Result

HEADER_LENGTH = "inference-header-content-length"
INPUT = {"name": "image", "datatype": "UINT8", "shape": [-1, -1, -1]}
OUTPUTS = {
    "xyxy": {"datatype": "FP32", "shape": [-1, 4]},
    "scores": {"datatype": "FP32", "shape": [-1]},
    "classes": {"datatype": "INT32", "shape": [-1]},
}
# Numbers as text take eight bytes each once they are parsed, and far longer than the engine.
MOST_JSON_VALUES = 4_000_000
_DTYPES = {"UINT8": "|u1", "UINT16": "<u2"}


class InputParameters(msgspec.Struct, forbid_unknown_fields=True):
    binary_data_size: Annotated[int, Meta(ge=0)] | None = None
    content_type: str | None = None


class OutputParameters(msgspec.Struct, forbid_unknown_fields=True):
    binary_data: bool | None = None


class Input(msgspec.Struct):
    """BGR or mono pixels as height x width [x channels], or one image file as BYTES."""

    name: Literal["image"]
    shape: Annotated[list[Annotated[int, Meta(gt=0)]], Meta(min_length=1, max_length=4)]
    datatype: Literal["UINT8", "UINT16", "BYTES"]
    parameters: InputParameters = field(default_factory=InputParameters)
    data: Raw = field(default_factory=lambda: Raw(b"null"))

    @property
    def frame_shape(self) -> tuple[int, ...]:
        shape = self.shape[1:] if len(self.shape) == 4 and self.shape[0] == 1 else self.shape
        if len(shape) not in (2, 3) or math.prod(shape[2:]) > 4:
            raise FrameError(
                f"the shape is {self.shape}: give one frame, as [height, width, channels]"
            )
        return tuple(shape)


class Output(msgspec.Struct):
    name: Literal["xyxy", "scores", "classes"]
    parameters: OutputParameters = field(default_factory=OutputParameters)


class InferenceRequest(msgspec.Struct):
    inputs: Annotated[list[Input], Meta(min_length=1, max_length=1)]
    id: str | None = None
    parameters: dict[str, Any] | None = None
    outputs: Annotated[list[Output], Meta(max_length=3)] | None = None


def parse(header: bytes) -> InferenceRequest:
    try:
        return msgspec.json.decode(header, type=InferenceRequest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FrameError(f"not an inference request: {error}") from error


def _require_size(tensor: Input, arrived: int, needed: int) -> None:
    if not tensor.parameters.binary_data_size == arrived == needed:
        raise FrameError(
            f"the tensor needs {needed} bytes, binary_data_size says "
            f"{tensor.parameters.binary_data_size}, and {arrived} came"
        )


def encoded_image(tensor: Input, binary: bytes) -> bytes:
    if math.prod(tensor.shape) != 1:
        raise FrameError("give one image file, with the shape [1]")
    if binary:
        _require_size(tensor, len(binary), 4 + int.from_bytes(binary[:4], "little"))
        return binary[4:]
    try:
        return base64.b64decode(msgspec.json.decode(tensor.data, type=tuple[str])[0], validate=True)
    except (msgspec.DecodeError, binascii.Error, ValueError) as error:
        raise FrameError(f"BYTES as JSON must be one string in base64: {error}") from error


def binary_pixels(tensor: Input, memory: Memory, start: int, end: int) -> Place:
    """Where they arrived: they are not copied again."""
    shape, dtype = tensor.frame_shape, _DTYPES[tensor.datatype]
    _require_size(tensor, end - start, math.prod(shape) * np.dtype(dtype).itemsize)
    return Place(memory, start, shape, dtype)


def json_pixels(tensor: Input, memory: Memory) -> Place:
    shape, dtype = tensor.frame_shape, np.dtype(_DTYPES[tensor.datatype])
    count, text = math.prod(shape), bytes(tensor.data)
    if count > MOST_JSON_VALUES:
        raise FrameError(f"over {MOST_JSON_VALUES} values must be sent as binary data")
    if text.count(b",") != count - 1:
        raise FrameError(f"the shape {tensor.shape} needs {count} values in `data`")
    try:
        flat = b"[" + text.translate(None, b"[]") + b"]"
        values = np.array(msgspec.json.decode(flat, type=list[int]), np.int64).reshape(shape)
    except (msgspec.DecodeError, OverflowError, ValueError) as error:
        raise FrameError(f"`data` must hold whole numbers: {error}") from error
    if values.min() < 0 or values.max() > np.iinfo(dtype).max:
        raise FrameError(f"`data` has values that {tensor.datatype} cannot hold")
    return memory.holding(values.astype(dtype))


def respond(request: InferenceRequest, model: str, result: Result, found: Detections) -> Response:
    all_binary = (request.parameters or {}).get("binary_data_output") is True
    wanted: dict[str, bool | None] = {
        each.name: each.parameters.binary_data for each in request.outputs or ()
    }
    outputs, binaries = [], []
    for name, is_binary in (wanted or dict.fromkeys(OUTPUTS)).items():
        values = getattr(found, name)
        output = {"name": name, "datatype": OUTPUTS[name]["datatype"], "shape": values.shape}
        if all_binary if is_binary is None else is_binary:
            output["parameters"] = {"binary_data_size": values.nbytes}
            binaries.append(values.tobytes())
        else:
            output["data"] = values.ravel().tolist()
        outputs.append(output)
    about = {key: getattr(result, key) for key in ("run", "id", "engine", "overflow")}
    header = msgspec.json.encode(
        {
            "model_name": model,
            "id": request.id or f"{result.run}-{result.id}",
            "parameters": about,
            "outputs": outputs,
        }
    )
    if not binaries:
        return Response(header, media_type="application/json")
    headers = {HEADER_LENGTH: str(len(header))}
    return Response(b"".join([header, *binaries]), 200, headers, "application/octet-stream")
