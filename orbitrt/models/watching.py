"""Looking inside a network as it runs."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")


@torch.no_grad()
def watch(module: nn.Module, images: Tensor, note: Callable[[Tensor, Tensor], T]) -> dict[str, T]:
    """A `note` on each inner module's first input and its output, in the order that they finish."""
    notes: dict[str, T] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if isinstance(output, Tensor):
            notes[name] = note(inputs[0], output)

    hooks = [m.register_forward_hook(partial(record, name)) for name, m in module.named_modules()]
    module.eval()(images)
    for hook in hooks:
        hook.remove()
    return notes
