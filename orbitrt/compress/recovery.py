"""Winning accuracy back: from the labels if there are any, and from the original model."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from orbitrt.calibration.surgery import session_exposing
from orbitrt.data.samples import Labels, Sample
from orbitrt.export.master import Master
from orbitrt.export.quantizing import Trials
from orbitrt.models.convolutions import folded
from orbitrt.runtime.network import INPUT
from orbitrt.training.examples import Epoch, Examples, Mosaic
from orbitrt.training.loop import Regimen, Team, Trainer, describe
from orbitrt.training.loss import Batch, DetectionLoss

log = logging.getLogger(__name__)

Teacher = Callable[[Tensor], tuple[Tensor, Tensor]]

# An epoch of a large dataset could outlast the whole budget, so the work is saved this often.
_STEPS_A_ROUND = 64
# With labels the teacher stops here: it has led the student back, and would now cap it.
_TAUGHT_UNTIL = 0.25
_MOSAICS_FROM, _MOSAICS_UNTIL = 0.1, 0.6


def network_teacher(network: nn.Module, device: torch.device) -> Teacher:
    teacher: Teacher = folded(network).to(device, memory_format=torch.channels_last)
    return teacher


def graph_teacher(master: Master) -> Teacher:
    session = session_exposing(master.graph, [])

    def run(images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = [session.run(None, {INPUT: image[None].cpu().numpy()}) for image in images]
        boxes, scores = (np.concatenate(each) for each in zip(*outputs, strict=True))
        return torch.from_numpy(boxes).to(images.device), torch.from_numpy(scores).to(images.device)

    return run


def model_labelled(original: Trials, samples: Sequence[Sample], conf: float) -> list[Sample]:
    """The samples with the original's boxes, in its own classes, in place of any labels."""
    classes = np.arange(original.master.network.classes)
    unlabelled = [replace(sample, labels=None) for sample in samples]
    results = replace(original, scorer=replace(original.scorer, class_map=classes))(
        None, unlabelled
    )
    return [
        Sample(sample.image, Labels(found.xyxy, found.classes.astype(int), found.scores < 0), False)
        for sample, result in zip(samples, results, strict=True)
        for found in [result.found[result.found.scores > conf]]
    ]


@dataclass(frozen=True)
class School:
    """`teacher` is None for a model whose cells are not ours: then its boxes are the labels."""

    examples: Examples
    has_labels: bool
    loss: DetectionLoss
    teacher: Teacher | None
    team: Team
    batch: int

    def batches(self, number: int, count: int, mosaic: Mosaic = "off") -> Iterator[Batch]:
        plan, everything = Epoch(number, mosaic), slice(None)
        batches = self.examples.batches(plan, self.batch, everything, self.team.loaders)
        return itertools.islice(batches, count)

    @property
    def steps_an_epoch(self) -> int:
        return len(self.examples.samples) // self.batch

    def train(
        self, module: nn.Module, regimen: Regimen, state: Path, after_round: Callable[[], None]
    ) -> tuple[nn.Module, int]:
        """The trained module, on the CPU, and how many images it saw. Resumes from `state`."""

        def objective(outputs: tuple[Tensor, Tensor], batch: Batch) -> dict[str, Tensor]:
            losses = self.loss(outputs, batch) if self.has_labels or not self.teacher else {}
            if self.teacher and (not self.has_labels or trainer.done <= _TAUGHT_UNTIL):
                with torch.no_grad():
                    taught = self.teacher(batch.images)
                imitation = self.loss.imitation(outputs, taught, batch.images)
                losses = {name: losses.get(name, 0) + loss for name, loss in imitation.items()}
            return losses

        trainer = Trainer(module, objective, self.team, regimen)
        if state.exists():
            trainer.resume(state, state.name)
            log.info("  resuming at %.0f%%", 100 * trainer.done)
        count = min(self.steps_an_epoch, _STEPS_A_ROUND)
        while trainer.done < 1:
            mosaic: Mosaic = "plain" if _MOSAICS_FROM < trainer.done < _MOSAICS_UNTIL else "off"
            record = trainer.epoch(self.batches(len(trainer.history), count, mosaic), count)
            trainer.save(state, state.name)
            after_round()
            log.info("  %.0f%%: %s", 100 * trainer.done, describe(record))
        return trainer.average.cpu().requires_grad_(), trainer.steps_taken * self.batch
