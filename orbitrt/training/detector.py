"""`orbitrt train`: a detector from a dataset, through the one loop."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import torch

from orbitrt.data.dataset import Dataset, load_dataset
from orbitrt.data.plots import save_history
from orbitrt.data.scoring import SCORING, Scores, detect_all
from orbitrt.errors import OrbitrtError
from orbitrt.files import sha256, write_file
from orbitrt.models import SUFFIX
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import folded
from orbitrt.models.networks import ARCHITECTURES, Architecture, DetectionNetwork
from orbitrt.runtime.bundle import to_json
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import Thresholds
from orbitrt.runtime.pipeline import CpuPipeline, Outputs, Settings
from orbitrt.shipped import MODELS
from orbitrt.training.examples import Epoch, Examples, Mosaic
from orbitrt.training.loop import Regimen, Team, Trainer, describe, join_team
from orbitrt.training.loss import DetectionLoss

log = logging.getLogger(__name__)

MODEL_FILE, STATE_FILE = f"model{SUFFIX}", f"state{SUFFIX}"
# Mosaics look like no real frame, so the last part of a run goes without.
_MOSAIC_UNTIL = 5 / 6
_VALIDATIONS = 10


@dataclass(frozen=True)
class Recipe:
    model: str
    """An architecture's name, or a checkpoint to fine-tune."""
    size: tuple[int, int] = (640, 640)
    epochs: int = 100
    batch: int = 16
    rate: float = 0.002
    seed: int = 0
    without: tuple[str, ...] = ()
    focal: bool | None = None
    mosaic: Mosaic | None = None
    grow_from: float = 1.0
    """The share of `size` that the first epoch's images have."""
    agnostic: bool = False
    mono: bool = False
    camera: Camera = field(default_factory=Camera)


def _class_names(dataset: Dataset, agnostic: bool) -> tuple[str, ...]:
    if not dataset.labelled or dataset.train[0].labels is None:
        raise OrbitrtError(f"{dataset.path}: training needs labels, and there are none")
    if agnostic:
        return ("object",)
    return dataset.names or tuple(f"class{index}" for index in range(dataset.top_class + 1))


def starting_point(recipe: Recipe, names: tuple[str, ...]) -> DetectionNetwork:
    torch.manual_seed(recipe.seed)
    if architecture := ARCHITECTURES.get(recipe.model):
        Architecture(architecture.family, architecture.parts | set(recipe.without))  # known names?
        architecture = Architecture(architecture.family, architecture.parts - set(recipe.without))
        return DetectionNetwork(architecture, len(names), 1 if recipe.mono else 3)
    if not (path := MODELS.get(recipe.model, Path(recipe.model))).is_file():
        raise OrbitrtError(
            f"--model {recipe.model}: give {', '.join([*ARCHITECTURES, *MODELS])} or a checkpoint"
        )
    if recipe.without or recipe.mono:
        raise OrbitrtError("a checkpoint fixes the architecture: leave out --without and --mono")
    return Checkpoint.load(path).for_classes(names)


def _plan_epoch(recipe: Recipe, number: int, mosaic: Mosaic) -> Epoch:
    done = number / max(recipe.epochs - 1, 1)
    scale = recipe.grow_from + (1 - recipe.grow_from) * done**2
    return Epoch(number, mosaic if number < _MOSAIC_UNTIL * recipe.epochs else "off", scale)


@torch.no_grad()
def _validate(
    module: DetectionNetwork, examples: Examples, dataset: Dataset, device: torch.device
) -> dict[str, float]:
    network, inference = examples.network, folded(module)
    tensor = np.empty((1, network.channels, network.height, network.width), np.float32)

    def run() -> Outputs:
        boxes, scores = inference(torch.from_numpy(tensor).to(device))
        return boxes[0].cpu().numpy(), scores[0].cpu().numpy()

    pipeline = CpuPipeline(Settings(network, examples.camera, SCORING), tensor, run)
    results = detect_all(lambda frame: pipeline.submit(frame)(), dataset.val, examples.class_map)
    scores = Scores(results, Thresholds.conf)
    return {"mAP50": scores.ap(at_iou_50=True), "mAP50-95": scores.ap()}


def _train(recipe: Recipe, dataset: Dataset, out: Path, team: Team, until: int) -> None:
    names = _class_names(dataset, recipe.agnostic)
    batch = min(recipe.batch, len(dataset.train))
    batch -= batch % team.size
    if batch < 2 * team.size:
        raise OrbitrtError(
            "each process needs two images a batch: give more images, or raise --batch"
        )
    module, steps = starting_point(recipe, names), len(dataset.train) // batch
    network, architecture = module.describe(recipe.size), module.architecture
    # Unless told otherwise, each paper's network gets that paper's loss and mosaic.
    focal = architecture.uses_focal_loss if recipe.focal is None else recipe.focal
    mosaic = recipe.mosaic or ("contrast" if architecture.family == "yolov5s" else "plain")
    class_map = dataset.class_map(names, recipe.agnostic)
    examples = Examples(dataset.train, class_map, network, recipe.camera, recipe.seed)
    loss = DetectionLoss(network, focal=focal)
    regimen = Regimen(recipe.rate, steps * recipe.epochs, keeps_zeros=module.is_sparse)
    trainer = Trainer(module, loss, team, regimen)

    labels = [(s.image.name, s.labels and s.labels.xyxy.tolist()) for s in dataset.train]
    identity = sha256(msgspec.json.encode([recipe, names, labels]))
    if (out / STATE_FILE).exists():
        trainer.resume(out / STATE_FILE, identity)
        log.info("resuming after epoch %d of %d", len(trainer.history), recipe.epochs)
    elif (out / MODEL_FILE).exists():
        raise OrbitrtError(f"{out / MODEL_FILE}: it would be overwritten: give another --out")
    elif not team.rank:
        trainer.save(out / STATE_FILE, identity)
    share = slice(team.rank, None, team.size)

    for epoch in range(len(trainer.history), min(until, recipe.epochs)):
        plan = _plan_epoch(recipe, epoch, mosaic)
        record = trainer.epoch(examples.batches(plan, batch, share, team.loaders), steps)
        if team.rank:
            continue
        if (recipe.epochs - 1 - epoch) % max(recipe.epochs // _VALIDATIONS, 1) == 0:
            record |= _validate(trainer.average, examples, dataset, team.device)
        Checkpoint(trainer.average, names, recipe.size, recipe.camera).save(out / MODEL_FILE)
        write_file(out / "history.json", to_json(trainer.history))
        save_history(trainer.history, out / "curves.png")
        trainer.save(out / STATE_FILE, identity)  # last, so that a kill repeats the whole epoch
        log.info("epoch %d of %d: %s", epoch + 1, recipe.epochs, describe(record))


def train(recipe: Recipe, data: Path, out: Path, until: int | None = None) -> Path:
    """Train, or go on with the run in `out`. The result is the last epoch, never a chosen one."""
    dataset = load_dataset(data).held_apart()
    with join_team() as team:
        _train(recipe, dataset, out, team, until or recipe.epochs)
    return out / MODEL_FILE
