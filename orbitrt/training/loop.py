"""The one training loop. It trains whatever module it is handed, and resumes after a kill."""

import copy
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, distributed, nn

from orbitrt.errors import OrbitrtError
from orbitrt.files import write_file
from orbitrt.heap import keep_all_freed_memory
from orbitrt.progress import track
from orbitrt.training import muon

_WARM_UP_SHARE, _FINAL_RATE_SHARE = 0.05, 0.01
_WEIGHT_DECAY, _MOST_GRADIENT, _SLOWEST_AVERAGE = 0.02, 10.0, 0.9995

Objective = Callable[[Any, Any], dict[str, Tensor]]
"""Named losses, from the module's outputs and their lesson."""


class Lesson(Protocol):
    @property
    def inputs(self) -> Tensor: ...

    def on(self, device: torch.device) -> "Lesson": ...


@dataclass(frozen=True)
class Team:
    """This process's place among those that `torchrun` started, or alone."""

    rank: int
    size: int
    device: torch.device

    @property
    def loaders(self) -> int:
        """On a CPU, loader processes would only take cores from the network."""
        return min(8, (os.cpu_count() or 1) // self.size) if self.device.type == "cuda" else 0


@dataclass(frozen=True)
class Regimen:
    """A run ends after its steps or its seconds, whichever end first; the rate falls to suit."""

    rate: float
    steps: int
    seconds: float = math.inf
    keeps_zeros: bool = False
    mixed_precision: bool = True


@contextmanager
def join_team() -> Iterator[Team]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > (gpus := torch.cuda.device_count()):
            raise OrbitrtError(f"each process needs its own GPU: give --nproc-per-node={gpus}")
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))))
    if "WORLD_SIZE" not in os.environ:
        yield Team(0, 1, device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()


def _mixed_precision(device: torch.device) -> torch.dtype | None:
    """bf16 where the hardware has it; emulated, it is slower than FP32."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def describe(record: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in record.items())


class Trainer:
    """`average` follows the weights as an exponential moving average, and is the one to use."""

    def __init__(
        self, module: nn.Module, objective: Objective, team: Team, regimen: Regimen
    ) -> None:
        self._module = module.to(team.device, memory_format=torch.channels_last).train()
        self.average = copy.deepcopy(module).eval().requires_grad_(False)
        self.history: list[dict[str, float]] = []
        self._objective, self._team, self._regimen = objective, team, regimen
        self.steps_taken, self._seconds = 0, 0.0
        filters = [p for p in module.parameters() if p.ndim > 1 and regimen.keeps_zeros]
        self._zeros = [(weight.data, weight == 0) for weight in filters]
        hidden = muon.hidden_weights(module)
        rest = [p for p in module.parameters() if not any(p is weight for weight in hidden)]
        others = [
            {"params": [p for p in rest if (p.ndim > 1) == decays], "weight_decay": decay}
            for decays, decay in ((True, _WEIGHT_DECAY), (False, 0.0))
        ]
        self._optimisers = {
            "muon": muon.Muon(hidden, regimen.rate, _WEIGHT_DECAY),
            "adamw": torch.optim.AdamW(others, regimen.rate, fused=True),
        }
        if team.device.type == "cpu":
            keep_all_freed_memory()  # or a fifth of each step goes on page faults
        self._precision = _mixed_precision(team.device) if regimen.mixed_precision else None
        self._scaler = torch.amp.GradScaler(
            team.device.type, enabled=self._precision == torch.float16
        )
        self._forward = nn.parallel.DistributedDataParallel(module) if team.size > 1 else module
        self._averaged, self._live = (
            [value for value in each.state_dict().values() if value.is_floating_point()]
            for each in (self.average, module)
        )

    @property
    def done(self) -> float:
        """The share of the run that is over."""
        return min(
            max(self.steps_taken / self._regimen.steps, self._seconds / self._regimen.seconds), 1
        )

    def _train_on(self, batch: Lesson) -> dict[str, Tensor]:
        self.steps_taken += 1
        done, device = self.done, self._team.device
        rate = self._regimen.rate * min(done / _WARM_UP_SHARE, 1 - done * (1 - _FINAL_RATE_SHARE))
        batch = batch.on(device)
        with torch.autocast(device.type, self._precision, enabled=self._precision is not None):
            outputs = self._forward(batch.inputs)
        losses = self._objective(outputs, batch)
        self._module.zero_grad()
        self._scaler.scale(sum(losses.values())).backward()
        for optimiser in self._optimisers.values():
            self._scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(self._module.parameters(), _MOST_GRADIENT, foreach=True)
        for optimiser in self._optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = rate
            self._scaler.step(optimiser)
        self._scaler.update()
        for weight, zeros in self._zeros:
            weight.masked_fill_(zeros, 0)
        # The average spans about the last twentieth of the steps so far.
        keep = min(self.steps_taken / (self.steps_taken + 20), _SLOWEST_AVERAGE)
        torch._foreach_lerp_(self._averaged, self._live, 1 - keep)
        return losses

    def epoch(self, batches: Iterable[Lesson], count: int) -> dict[str, float]:
        """Train on these batches, or until the run ends, and add the mean losses to the history."""
        start, images, step, seconds = time.perf_counter(), 0, self.steps_taken, self._seconds
        totals: dict[str, Tensor] = {}
        title = f"epoch {len(self.history) + 1}"
        for batch in batches if self._team.rank else track(batches, title, count):
            images += len(batch.inputs) * self._team.size
            for name, loss in self._train_on(batch).items():
                totals[name] = totals.get(name, 0) + loss.detach()
            self._seconds = seconds + time.perf_counter() - start
            if self.done == 1:
                break
        record = {
            f"{k} loss": float(total) / (self.steps_taken - step) for k, total in totals.items()
        }
        if not math.isfinite(sum(record.values())):
            raise OrbitrtError(f"the loss is not a number in {title}: start anew with a lower --lr")
        self.history.append({**record, "images a second": images / (time.perf_counter() - start)})
        return self.history[-1]

    def save(self, path: Path, recipe: str) -> None:
        tensors = {f"live/{name}": value for name, value in self._module.state_dict().items()}
        tensors |= {f"average/{name}": value for name, value in self.average.state_dict().items()}
        for kind, optimiser in self._optimisers.items():
            for index, moments in optimiser.state_dict()["state"].items():
                tensors |= {f"{kind}/{index}/{name}": value for name, value in moments.items()}
        progress = {
            "step": self.steps_taken,
            "seconds": self._seconds,
            "history": self.history,
            "scaler": self._scaler.state_dict(),
        }
        metadata = {"recipe": recipe, "progress": json.dumps(progress)}
        write_file(path, save({k: value.contiguous() for k, value in tensors.items()}, metadata))

    def resume(self, path: Path, recipe: str) -> None:
        """Go on from `save`, if it was for the same `recipe`."""
        try:
            with safe_open(path, "pt") as file:
                metadata, names = file.metadata(), file.keys()
                tensors = {name: file.get_tensor(name) for name in names}
        except SafetensorError as error:
            raise OrbitrtError(f"{path}: damaged: delete it to start anew") from error
        if metadata["recipe"] != recipe:
            raise OrbitrtError(
                f"{path.parent}: it holds a run with other settings or data: give another --out"
            )

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        progress = json.loads(metadata["progress"])
        self.steps_taken, self.history = progress["step"], progress["history"]
        self._seconds = progress.get("seconds", 0.0)
        self._module.load_state_dict(under("live/"))
        self.average.load_state_dict(under("average/"))
        for kind, optimiser in self._optimisers.items():
            parameters = [p for group in optimiser.param_groups for p in group["params"]]
            # The fused optimiser needs each moment laid out in memory as its parameter is.
            moments = {
                index: {
                    name: torch.empty_like(parameter).copy_(value) if value.ndim else value
                    for name, value in under(f"{kind}/{index}/").items()
                }
                for index, parameter in enumerate(parameters)
                if self.steps_taken
            }
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        self._scaler.load_state_dict(progress["scaler"])
