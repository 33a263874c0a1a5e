"""`orbitrt train-forecast`: the planner's paths, both networks, and their scores."""

import logging
import math
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from orbitrt.files import write_file
from orbitrt.progress import track
from orbitrt.rendezvous import forecasting
from orbitrt.rendezvous.arm import Arm
from orbitrt.rendezvous.forecasting import AHEAD, FEATURES, HISTORY, Forecaster
from orbitrt.rendezvous.planning import plan
from orbitrt.rendezvous.trajectories import at_rest
from orbitrt.rendezvous.transformers import Transformer
from orbitrt.runtime.bundle import to_json
from orbitrt.training.loop import Regimen, Team, Trainer

log = logging.getLogger(__name__)

STEPS = HISTORY + AHEAD
_LEAST_HISTORY, _HELD_OUT_SHARE = 10, 0.1
_TRAVEL_SHARE, _MEETING_SPEED_SHARE = 0.7, 0.1
_BATCH, _RATE, _HUBER_RADIANS = 32, 0.01, 0.1


def planned_paths(arm: Arm, count: int, seed: int) -> np.ndarray:
    """The angles at 50 even steps, from rest to a random goal, which is moving in half of them."""
    rng, paths = np.random.default_rng(seed), []
    middle, half = (arm.high + arm.low) / 2, _TRAVEL_SHARE * (arm.high - arm.low) / 2
    for _ in track(range(count), "planning"):
        start, goal = (at_rest(rng.uniform(middle - half, middle + half)) for _ in range(2))
        goal[1] = rng.integers(2) * _MEETING_SPEED_SHARE * rng.uniform(-arm.speeds, arm.speeds)
        found = plan(arm, start, goal)
        paths.append(found.at(np.linspace(0, found.duration, STEPS))[:, 0])
    return np.array(paths)


@dataclass(frozen=True)
class _Lesson:
    inputs: Tensor
    motions: Tensor
    futures: Tensor

    @classmethod
    def of(cls, paths: np.ndarray) -> "_Lesson":
        motions = forecasting.motions_of(paths[:, :HISTORY])
        later = paths[:, np.arange(HISTORY)[:, None] + np.arange(1, AHEAD + 1)]
        futures = (later - paths[:, :HISTORY, None]).astype(np.float32)
        return cls(*map(torch.from_numpy, (forecasting.features_of(motions), motions, futures)))

    def __getitem__(self, rows: Tensor) -> "_Lesson":
        return _Lesson(self.inputs[rows], self.motions[rows], self.futures[rows])

    def on(self, device: torch.device) -> "_Lesson":
        return _Lesson(*(each.to(device) for each in (self.inputs, self.motions, self.futures)))


def _huber(weights: Tensor, lesson: _Lesson) -> dict[str, Tensor]:
    # The first steps tell too little, and their errors would drown the rest.
    guessed, true = (weights @ lesson.motions)[:, 3:], lesson.futures[:, 3:]
    return {"huber": nn.functional.huber_loss(guessed, true, delta=_HUBER_RADIANS)}


def _train(paths: np.ndarray, epochs: int, path: Path, *, with_kan: bool) -> None:
    lessons, batches = _Lesson.of(paths), math.ceil(len(paths) / _BATCH)
    regimen = Regimen(_RATE, epochs * batches, mixed_precision=False)
    network = Transformer(with_kan=with_kan)
    trainer = Trainer(network, _huber, Team(0, 1, torch.device("cpu")), regimen)
    for _ in range(epochs):
        trainer.epoch((lessons[rows] for rows in torch.randperm(len(paths)).split(_BATCH)), batches)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that this exporter is the older of two
        torch.onnx.export(trainer.average, torch.zeros(HISTORY, FEATURES), path, dynamo=False)


@dataclass(frozen=True)
class Score:
    """Of the hand, ten steps ahead. The errors are distances in metres."""

    huber: float
    rmse: float
    r2: float

    @classmethod
    def of(cls, forecaster: Forecaster, arm: Arm, paths: np.ndarray) -> "Score":
        angles = np.array([forecasting.forecasts(forecaster, path[:HISTORY]) for path in paths])
        guessed = arm.hand(angles[:, _LEAST_HISTORY - 1 :, -1]).reshape(-1, 3)
        true = arm.hand(paths[:, _LEAST_HISTORY - 1 + AHEAD :]).reshape(-1, 3)
        errors = torch.from_numpy(np.linalg.norm(guessed - true, axis=1))
        square = float(errors.square().mean())
        huber = float(nn.functional.huber_loss(errors, torch.zeros_like(errors)))
        return cls(huber, math.sqrt(square), 1 - square / float(true.var(0).sum()))


def train_forecast(
    arm: Arm, out: Path, count: int, epochs: int, seed: int
) -> tuple[dict[str, Score], str]:
    """Each forecaster's score on the test paths, and which did best on the validation paths."""
    paths, held = planned_paths(arm, count, seed), math.ceil(_HELD_OUT_SHARE * count)
    test, validation, train = np.split(paths, [held, 2 * held])
    forecasters = dict(forecasting.BASELINES)
    out.mkdir(parents=True, exist_ok=True)
    for name in ("transformer", "transformer-kan"):
        log.info("training the %s on %d paths", name, len(train))
        torch.manual_seed(seed)
        _train(train, epochs, out / f"{name}.onnx", with_kan=name.endswith("kan"))
        forecasters[name] = forecasting.load_forecaster(out / f"{name}.onnx")
    best = min(forecasters, key=lambda name: Score.of(forecasters[name], arm, validation).rmse)
    scores = {name: Score.of(each, arm, test) for name, each in forecasters.items()}
    write_file(out / "scores.json", to_json({"obtained": "measured", "test": scores, "best": best}))
    return scores, best
