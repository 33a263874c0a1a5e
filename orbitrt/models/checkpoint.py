"""Checkpoints: safetensors files that carry their own architecture."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from orbitrt.errors import OrbitrtError, one_line
from orbitrt.files import write_file
from orbitrt.models.convolutions import ACTIVATIONS, Activation, convolutions, unfolded
from orbitrt.models.networks import Architecture, DetectionNetwork
from orbitrt.runtime.camera import Camera

_KEY = "orbitrt"


class _Description(msgspec.Struct):
    """Format 1 ends at `camera`. A network's widths are those of its weights."""

    format_version: Literal[1, 2]
    architecture: Architecture
    channels: int
    names: tuple[str, ...]
    size: tuple[int, int]
    camera: Camera
    plain: bool = False
    sparse: bool = False
    activations: dict[str, Activation] = {}
    ranges: dict[str, float] = {}


def adopt(network: DetectionNetwork, weights: Mapping[str, Tensor]) -> None:
    """Load weights of any widths. Raises RuntimeError if they do not make a whole network."""
    for name, value in network.state_dict(keep_vars=True).items():
        if name in weights and weights[name].shape != value.shape:
            value.data = value.new_empty(weights[name].shape)
    network.load_state_dict(weights)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.out_channels = len(layer.weight)
            layer.groups = layer.out_channels if layer.groups > 1 else 1
            layer.in_channels = layer.groups * layer.weight.shape[1]
        elif isinstance(layer, nn.Linear):
            layer.out_features, layer.in_features = layer.weight.shape
        elif isinstance(layer, nn.BatchNorm2d):
            layer.num_features = len(layer.weight)
        elif isinstance(layer, nn.LayerNorm):
            layer.normalized_shape = tuple(layer.weight.shape)
    with torch.no_grad():
        network.eval()(network.blank())


def _rebuild(about: _Description, weights: Mapping[str, Tensor]) -> DetectionNetwork:
    network = DetectionNetwork(about.architecture, len(about.names), about.channels)
    if about.plain:
        network = unfolded(network, network.blank())
    for name, activation in about.activations.items():
        network.get_submodule(name).activation = ACTIVATIONS[activation]()
    network.is_sparse = about.sparse
    adopt(network, weights)
    return network


@dataclass(frozen=True)
class Checkpoint:
    """A network, with the classes, input size and camera that it was trained for."""

    network: DetectionNetwork
    names: tuple[str, ...]
    size: tuple[int, int]
    camera: Camera = field(default_factory=Camera)
    ranges: dict[str, float] = field(default_factory=dict)
    """After QAT, the largest value of each module's output that is rounded to INT8."""

    def save(self, path: Path, *, half: bool = False) -> None:
        """`half` rounds the filters to FP16, which halves the file."""
        network = self.network
        about = _Description(
            *(2, network.architecture, network.channels, self.names, self.size, self.camera),
            plain=network.is_plain,
            sparse=network.is_sparse,
            activations={
                name: activation
                for name, conv in convolutions(network).items()
                for activation, kind in ACTIVATIONS.items()
                if isinstance(conv.activation, kind) and kind is not nn.SiLU
            },
            ranges=self.ranges,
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
                network = _rebuild(about, {name: file.get_tensor(name) for name in names})
        except (
            SafetensorError,
            msgspec.DecodeError,
            RuntimeError,
            AttributeError,
            IndexError,
        ) as error:
            cause = one_line(error)[:200]
            raise OrbitrtError(f"{path}: damaged, or from a newer orbitrt: {cause}") from error
        return cls(network, about.names, about.size, about.camera, about.ranges)

    def for_classes(self, names: tuple[str, ...]) -> DetectionNetwork:
        """A network to fine-tune. For other classes, the layers that tell them apart start anew."""
        if names == self.names:
            return self.network
        network = copy.deepcopy(self.network)
        network.classes = len(names)
        for branch in network.scores:
            branch[-1] = nn.Conv2d(branch[-1].in_channels, len(names), 1)
        network.expect_few_objects()
        return network
