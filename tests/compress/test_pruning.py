import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from orbitrt.compress.edits import silu_values, sparsified, with_activation
from orbitrt.compress.pruning import Ladder, Pruner
from orbitrt.compress.work import fit_prices
from orbitrt.models.checkpoint import Checkpoint
from orbitrt.models.networks import ARCHITECTURES, Architecture
from orbitrt.training.loss import Batch

PRICES = (0.1, 10.0, 0.5)


@pytest.fixture(scope="module")
def v8(plain):
    return plain(ARCHITECTURES["yolov8n"])


def random_plan(pruner, rng):
    plan = pruner.keeping(rng.integers(2, pruner.widths + 1))
    for order in plan.order:
        rng.shuffle(order)
    return plan


@pytest.mark.parametrize(
    "architecture",
    [*ARCHITECTURES.values(), Architecture("yolov5s", frozenset({"ccfm"}))],
    ids=[*ARCHITECTURES, "ccfm-without-awm"],
)
@torch.no_grad()
def test_removing_channels_equals_ceasing_to_read_them(architecture, plain, rng, tmp_path):
    start = plain(architecture)
    with torch.enable_grad():
        pruner = Pruner(start)
    plan, deaf = random_plan(pruner, rng), copy.deepcopy(start.network)
    is_normed = [
        any(isinstance(deaf.get_submodule(tie.layer), nn.LayerNorm) for tie in group.ties)
        for group in plan.groups
    ]
    images = torch.rand(1, 3, 96, 160)
    assert plan.apply(start).network(images)[1].shape == (1, 315, 2)

    # A layer norm's mean and spread are over all of its channels, read or not.
    plan.widths[is_normed] = pruner.widths[is_normed]
    for group, order, width in zip(plan.groups, plan.order, plan.widths, strict=True):
        for tie in (tie for tie in group.ties if not tie.is_output):
            gone = tie.positions[np.isin(tie.channels, order[width:])]
            deaf.get_submodule(tie.layer).weight[:, gone] = 0
    plan.apply(start).save(tmp_path / "m.safetensors")
    pruned = Checkpoint.load(tmp_path / "m.safetensors").network
    torch.testing.assert_close(pruned(images), deaf(images), atol=2e-3, rtol=1e-3)
    assert sum(map(torch.numel, pruned.parameters())) < sum(map(torch.numel, deaf.parameters())) / 2

    owned = [(t.layer, p) for g in plan.groups for t in g.ties if t.is_output for p in t.positions]
    assert len(owned) == len(set(owned))


def test_predicted_products_are_those_of_the_pruned_network(v8, rng):
    pruner = Pruner(v8)
    plan = random_plan(pruner, rng)
    with FlopCounterMode(display=False) as counter:
        plan.apply(v8).network(v8.network.blank(v8.size))
    assert pruner.work.at(plan.widths)[1] * 2e9 == pytest.approx(counter.get_total_flops())


@pytest.mark.parametrize("multiple", [8, 32])
def test_a_plan_keeps_whole_multiples_and_stops_at_its_goal(v8, multiple):
    pruner, ladder = Pruner(v8), Ladder(multiple, multiple)
    plan, _ = pruner.plan(PRICES, ladder, share=0.3)
    assert 0.3 <= plan.share_removed < 0.31 and "30% of the channels" in str(plan)
    assert not (plan.widths[plan.widths != pruner.widths] % multiple).any()
    goal = 0.7 * pruner.work.at(pruner.widths) @ PRICES
    assert 0.9 * goal < pruner.plan(PRICES, ladder, time=goal)[1] <= goal
    assert (pruner.plan(PRICES, ladder)[0].widths == pruner.widths.clip(max=multiple)).all()


def test_a_ladder_halves_below_its_multiple():
    widths = np.array([96, 80, 32, 24, 16, 8, 5])
    assert Ladder(32, 8).below(widths).tolist() == [64, 64, 16, 16, 8, 8, 5]
    assert Ladder(32, 32).below(widths[2:]).tolist() == widths[2:].tolist()


def test_the_channels_that_nothing_reads_go_first(v8):
    start = copy.deepcopy(v8)
    start.network.boxes[1][1].conv.weight.data[:, 20:28] = 0
    pruner, images = Pruner(start), torch.rand(4, 3, 96, 96)
    pruner.weigh([Batch(images, None, None)], lambda out, _: {"": out[0].std() + out[1].std()})
    plan, _ = pruner.plan(PRICES, Ladder(8, 8), share=1e-9)
    (at,) = np.flatnonzero(plan.widths != pruner.widths)
    assert plan.groups[at].name == "boxes.1.0" and set(plan.order[at][-8:]) == set(range(20, 28))


def test_prices_are_recovered_from_timings(rng):
    amounts = np.column_stack([np.ones(4), rng.uniform(0.1, 2, (4, 2))])
    assert fit_prices(list(amounts), list(amounts @ (0.2, 0.5, 0.1))) == pytest.approx(
        (0.2, 0.5, 0.1)
    )
    assert min(fit_prices(list(amounts), [1.0] * 4)) > 0


def test_a_partial_swap_takes_the_largest_maps_and_survives_saving(v8, tmp_path):
    with_activation(v8, "relu", 0.5).save(tmp_path / "m.safetensors")
    before, after = silu_values(v8), silu_values(Checkpoint.load(tmp_path / "m.safetensors"))
    assert 0.45 < sum(after.values()) / sum(before.values()) <= 0.5
    assert len(after) > 0.8 * len(before) and not silu_values(with_activation(v8, "hardswish"))


def test_sparsity_spares_the_first_and_last_layers(v8):
    layers = [m for m in sparsified(v8, 0.6).network.modules() if isinstance(m, nn.Conv2d)]
    first, *rest = [float((layer.weight == 0).float().mean()) for layer in layers]
    assert first == 0 and {round(share, 2) for share in rest} == {0, 0.6} and rest.count(0) == 6
