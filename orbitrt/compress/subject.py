"""What is being compressed: the original, the network that starts from it, and their data."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from orbitrt.calibration.gate import Gate
from orbitrt.compress.course import Request
from orbitrt.compress.importing import as_own_network, has_our_head
from orbitrt.compress.measuring import Bench
from orbitrt.compress.recovery import School, graph_teacher, model_labelled, network_teacher
from orbitrt.data.dataset import Dataset, shuffled
from orbitrt.errors import OrbitrtError
from orbitrt.export.checking import Scorer
from orbitrt.export.pipeline import ExportOptions, read_model
from orbitrt.export.quantizing import Trials
from orbitrt.hardware.orin import Fit, engine_ms, target_named
from orbitrt.models import SUFFIX
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.convolutions import unfolded
from orbitrt.runtime.backends import choose_backend, on_the_cpu
from orbitrt.training.detector import Recipe, starting_point
from orbitrt.training.examples import Examples
from orbitrt.training.loop import Team
from orbitrt.training.loss import DetectionLoss

log = logging.getLogger(__name__)

_SHARE_TO_CHOOSE_ON, _MOST_TO_CHOOSE_ON, _LEAST_IMAGES = 0.1, 300, 20
_DEFAULT_STUDENT = "yolov8n"


@dataclass(frozen=True)
class Subject:
    start: Checkpoint
    is_untrained: bool
    """Whether `start` is a student that has yet to learn what the original knows."""
    bench: Bench
    school: School
    images: Tensor
    """A batch, for batch normalisation's statistics."""


def prepare(
    model: Path, dataset: Dataset, options: ExportOptions, request: Request, team: Team
) -> Subject:
    if len(dataset.train) < _LEAST_IMAGES:
        raise OrbitrtError(
            f"{dataset.path}: {len(dataset.train)} training images are too few to retrain on: "
            f"give at least {_LEAST_IMAGES}, with or without labels"
        )
    orin = None
    if request.target:
        target, constants = target_named(request.target), (request.fit or Fit.load()).constants
        orin = partial(engine_ms, precision=options.precision, target=target, c=constants)
    master, names, camera = read_model(model, options, dataset)
    is_ours = model.suffix.lower() == SUFFIX
    own = Checkpoint.load(model).network if is_ours else as_own_network(master)
    size, channels = (master.network.height, master.network.width), master.network.channels
    if own is not None and request.student is None:
        log.info("its weights are loaded into a network that answers as it does")
        network = own
    else:
        student = request.student or _DEFAULT_STUDENT
        log.info("it will be distilled into %s", student)
        mono = channels == 1 and not Path(student).is_file()
        network = starting_point(Recipe(student, seed=request.seed, mono=mono), names)
        if network.channels != channels:
            raise OrbitrtError(f"--student {student}: one is mono and the other colour")
    described = network.describe(size)

    backend = choose_backend(options.backend)
    class_map = dataset.class_map(names, options.agnostic)
    original = Trials(master, Scorer(master.network, camera, class_map), on_the_cpu(backend))
    samples = shuffled(dataset.train)
    count = min(round(_SHARE_TO_CHOOSE_ON * len(samples)), _MOST_TO_CHOOSE_ON)
    choosing, learning = samples[:count], samples[count:]
    gate = Gate(original(None, choosing), options.limits, retrained=True)
    gate.require_working_reference()
    bench = Bench(original, backend, options.precision, learning, choosing, gate, orin)

    # Labels that only score, with --agnostic, would teach every object to be the first class.
    has_labels = learning[0].labels is not None and (class_map is not None or len(names) == 1)
    log.info(
        "%d training images retrain it %s, and %d others choose among the steps",
        *(len(learning), "with labels" if has_labels else "without labels", count),
    )
    if not has_labels:
        learning = model_labelled(original, learning, options.limits.conf)
        class_map = np.arange(len(names))
    teacher = None
    if has_our_head(master.network):
        teacher = graph_teacher(master) if own is None else network_teacher(own, team.device)
    school = School(
        Examples(learning, class_map, described, camera, request.seed),
        has_labels,
        DetectionLoss(described, focal=network.architecture.uses_focal_loss),
        teacher,
        team,
        min(request.batch, len(learning)),
    )
    images = next(school.batches(0, 1)).images
    if network is not own:  # under the default statistics, a new network's maps vanish
        torch.optim.swa_utils.update_bn([images], network)
    start = Checkpoint(unfolded(network, images), names, size, camera)
    return Subject(start, network is not own, bench, school, images)
