import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from orbitrt.tracking.collisions import approaches, fly


@pytest.mark.parametrize("origin", [0, 7e6])
def test_closed_forms(origin):
    places = np.array([[0, 0, 0], [10, 0.6, 0], [10, 1.05, 0], [-5, 0, 0]]) + origin
    speeds = np.array([[2.0, 0, 0], [0, 0, 0], [0, 0, 0], [-1, 0, 0]])
    near = approaches(places, speeds, np.full(4, 0.5), within=6, margin=0.1)
    assert near.first.tolist() == [0, 0] and near.second.tolist() == [1, 2]
    assert [*near.closest, *near.distance, *near.contact] == pytest.approx(
        [5, 5, 0.6, 1.05, 4.6, np.inf]
    )
    assert not len(approaches(places, speeds, np.full(4, 0.5), within=4).first)


@pytest.mark.parametrize("count", [0, 1, 400])
def test_a_crowd_gives_the_pairs_that_trying_each_in_turn_does(count, rng):
    places, speeds = rng.uniform(0, 5, (count, 3)), rng.normal(0, 0.2, (count, 3))
    radii, (first, second) = rng.uniform(0.01, 0.1, count), np.triu_indices(count, 1)
    apart, closing = places[first] - places[second], speeds[first] - speeds[second]
    when = (-(apart * closing).sum(1) / (closing**2).sum(1)).clip(max=3)
    gap = np.linalg.norm(apart + when[:, None] * closing, axis=1) - radii[first] - radii[second]
    meets, near = (when > 0) & (gap < 0.1), approaches(places, speeds, radii, 3, 0.1)
    assert np.array_equal([near.first, near.second], [first[meets], second[meets]])


def test_a_blow_passes_down_a_row_of_equal_spheres():
    places, speeds = np.outer([-1, 0, 0.2, 0.4], [1, 0, 0]), np.outer([1, 0, 0, 0], [1.0, 0, 0])
    paths = fly(places, speeds, np.full(4, 0.1), 2)
    assert paths.at(np.array([0.5, 2]))[..., 0] == pytest.approx(
        np.array([[-0.5, 0, 0.2, 0.4], [-0.2, 0, 0.2, 1.6]])
    )


@given(st.integers(0, 999), st.sampled_from([0, 0.3, 0.8, 1]))
def test_momentum_is_kept_energy_never_grows_and_nothing_overlaps(seed, restitution):
    rng = np.random.default_rng(seed)
    places = np.indices((2, 2, 2)).reshape(3, -1).T + rng.uniform(-0.1, 0.1, (8, 3))
    speeds, radii = (0.5 - places) * rng.uniform(0.5, 2, (8, 1)), rng.uniform(0.15, 0.3, 8)
    paths, masses = fly(places, speeds, radii, 3, restitution=restitution), radii**3
    momentum, energy = masses @ paths.velocities, (paths.velocities**2).sum(2) @ masses
    spin = masses @ np.cross(paths.positions, paths.velocities)
    assert (
        paths.collisions
        and np.ptp(momentum, axis=0).max() < 1e-9
        and np.ptp(spin, axis=0).max() < 1e-9
    )
    assert np.diff(energy).max() < 1e-9 and (energy[-1] > energy[0] - 1e-9) == (restitution == 1)
    reach = (radii[:, None] + radii)[np.triu_indices(8, 1)]
    assert all((pdist(each) > reach - 1e-6).all() for each in paths.at(np.linspace(0, 3, 40)))
