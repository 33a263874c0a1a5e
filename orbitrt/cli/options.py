"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from orbitrt.errors import OrbitrtError
from orbitrt.shipped import MODELS

MAX_INPUT_SIDE = 8192
DEFAULT_MODEL = "default"

Model = Annotated[
    str, Argument(metavar="[MODEL]", help="ONNX, a checkpoint, or `default` or `fast`, which ship.")
]
Out = Annotated[Path | None, Option(help="The bundle's folder. [default: build/PRECISION]")]
Precision = Annotated[Literal["fp32", "fp16", "int8"], Option(case_sensitive=False)]
InputSize = Annotated[str | None, Option(metavar="HxW", help="An input that fits the camera.")]
Smaller = Annotated[
    list[str] | None,
    Option(metavar="HxW", help="Add a faster variant, for the service's governor. Repeatable."),
]
MaxDrop = Annotated[float, Option(help="Points of mAP50-95 that may be lost.")]
MaxRecallDrop = Annotated[float, Option(help="Points of recall that may be lost.")]
Names = Annotated[str | None, Option(help="Class names with commas, if the file has none.")]
Layout = Annotated[
    Literal["raw", "yolov5", "final", "best-class"] | None,
    Option(help="The output's layout, if the file does not show it."),
]
Bundle = Annotated[Path, Argument(metavar="BUNDLE", help="A folder written by `orbitrt export`.")]
Backend = Annotated[
    str, Option(help="auto (the fastest here), tensorrt, onnxruntime-cuda, openvino, onnxruntime.")
]
Variant = Annotated[str | None, Option(help="A variant's name or precision, if not the default.")]
DATA_HELP = "data.yaml, a COCO .json file, or a folder of images with or without labels."
Data = Annotated[Path | None, Option(help=DATA_HELP)]
Target = Annotated[str, Option(help="orin-nano- and then 7w, 15w, 25w, maxn, 4gb-10w or 4gb-maxn.")]
OrinFit = Annotated[
    Path | None, Option(help="From `orbitrt fit-orin`, in place of the one that ships.")
]
Agnostic = Annotated[bool, Option("--agnostic", help="Score boxes without their classes.")]
Conf = Annotated[float, Option(help="The working threshold: the score that a box must pass.")]
Iou = Annotated[float, Option(help="NMS drops a box that overlaps a better one by more.")]
Tile = Annotated[bool, Option("--tile", help="Slice large frames, to find small objects.")]
BitDepth = Annotated[int | None, Option(help="Bits in use in 16-bit frames, such as 12.")]
BlackLevel = Annotated[int, Option(help="The count of a dark pixel, above 8 bits.")]
Gamma = Annotated[float, Option(help="Tone curve above 8 bits: light ** (1 / gamma).")]
PixelFormat = Annotated[
    str | None,
    Option(help="For raw frames: bayer_rggb, bayer_bggr, bayer_grbg, bayer_gbrg, nv12, yuyv."),
]


def require_model(model: str) -> None:
    """A mistyped path should not wait for torch to load."""
    if model not in MODELS:
        Path(model).stat()


def parse_list(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",")) if text else ()


def parse_range(option: str, text: str) -> tuple[float, float]:
    match = re.fullmatch(r"(\d+\.?\d*)\s*-\s*(\d+\.?\d*)", text.strip())
    if not match or not 0 < float(match[1]) <= float(match[2]):
        raise OrbitrtError(f"{option} is {text!r}: give LEAST-MOST above 0, such as 4-16")
    return float(match[1]), float(match[2])


def parse_size(text: str, option: str = "--imgsz") -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:\s*[x,]\s*(\d+))?", text.strip().lower())
    size = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(32 <= side <= MAX_INPUT_SIDE for side in size):
        raise OrbitrtError(
            f"{option} is {text!r}: give HEIGHTxWIDTH from 32 to {MAX_INPUT_SIDE}, such as 384x640"
        )
    return size
