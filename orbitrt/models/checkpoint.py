"""Checkpoints: safetensors files that carry their own architecture."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from orbitrt.errors import OrbitrtError, one_line
from orbitrt.files import write_file
from orbitrt.models.networks import Architecture, DetectionNetwork
from orbitrt.runtime.camera import Camera

SUFFIX = ".safetensors"
_KEY = "orbitrt"


class _Description(msgspec.Struct):
    format_version: Literal[1]
    architecture: Architecture
    channels: int
    names: tuple[str, ...]
    size: tuple[int, int]
    camera: Camera


@dataclass(frozen=True)
class Checkpoint:
    """A network, with the classes, input size and camera that it was trained for."""

    network: DetectionNetwork
    names: tuple[str, ...]
    size: tuple[int, int]
    camera: Camera = field(default_factory=Camera)

    def save(self, path: Path, *, half: bool = False) -> None:
        """`half` rounds the filters to FP16, which halves the file."""
        network = self.network
        about = _Description(
            1, network.architecture, network.channels, self.names, self.size, self.camera
        )
        weights = {
            name: (value.half() if half and value.ndim > 1 else value).contiguous()
            for name, value in network.state_dict().items()
        }
        metadata = {_KEY: msgspec.json.encode(about, order="deterministic").decode()}
        write_file(path, save(weights, metadata))

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with safe_open(path, "pt") as file:
                metadata, names = file.metadata() or {}, file.keys()
                if _KEY not in metadata:
                    raise OrbitrtError(f"{path}: not a model that `orbitrt train` wrote")
                about = msgspec.json.decode(metadata[_KEY], type=_Description)
                network = DetectionNetwork(about.architecture, len(about.names), about.channels)
                network.load_state_dict({name: file.get_tensor(name) for name in names})
        except (SafetensorError, msgspec.DecodeError, RuntimeError) as error:
            cause = one_line(error)[:200]
            raise OrbitrtError(f"{path}: damaged, or from a newer orbitrt: {cause}") from error
        return cls(network.eval(), about.names, about.size, about.camera)

    def for_classes(self, names: tuple[str, ...]) -> DetectionNetwork:
        """A network to fine-tune. For other classes, the layers that tell them apart start anew."""
        if names == self.names:
            return self.network
        network = DetectionNetwork(self.network.architecture, len(names), self.network.channels)
        fresh = network.state_dict()
        last = tuple(
            f"scores.{level}.{len(branch) - 1}." for level, branch in enumerate(network.scores)
        )
        for name, value in self.network.state_dict().items():
            if value.shape == fresh[name].shape and not name.startswith(last):
                fresh[name].copy_(value)
        return network
