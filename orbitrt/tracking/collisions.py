"""Spheres in free flight: closest approach, contact, bounces, and the paths that follow."""

from dataclasses import dataclass

import numpy as np

from orbitrt.errors import OrbitrtError

_MOST_EVENTS, _BLOCK = 10_000, 1 << 14
# Spheres that close more slowly than this have come to rest on each other.
_RESTING_SPEED = 1e-9


@dataclass(frozen=True, eq=False)
class Approaches:
    """For pairs of spheres, in seconds from now. `contact` is infinite if they never meet."""

    first: np.ndarray
    second: np.ndarray
    closest: np.ndarray
    distance: np.ndarray
    contact: np.ndarray


def _near_pairs(
    positions: np.ndarray, velocities: np.ndarray, reaches: np.ndarray, within: float
) -> np.ndarray:
    """Any pair may meet, so each is tried: once, in blocks that stay in the CPU's cache."""

    def factors(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their product holds (a_i - a_j) · (b_i - b_j) for every i and j."""
        own, ones = np.einsum("ij,ij->i", a, b)[:, None], np.ones((len(a), 1))
        return np.concatenate([a, b, own, ones], 1), np.concatenate([-b, -a, ones, own], 1).T

    # About one of them, or far from the origin the products would lose their digits.
    p, v = positions - positions[:1], velocities - velocities[:1]
    products, pairs = (factors(p, p), factors(p, v), factors(v, v)), [np.empty((2, 0), int)]
    step = max(_BLOCK // max(len(p), 1), 1)
    for start in range(0, len(p), step):
        rows = slice(start, start + step)
        pp, pv, vv = (left[rows] @ right[:, start:] for left, right in products)
        soonest = np.minimum(-pv / np.maximum(vv, 1e-30), within)
        reach = reaches[rows, None] + reaches[start:]
        is_near = (pv < 0) & (pp + soonest * (2 * pv + soonest * vv) <= reach * reach * (1 + 1e-9))
        found = np.array(np.divmod(np.flatnonzero(is_near), len(p) - start))
        pairs.append(start + found[:, found[0] < found[1]])
    return np.concatenate(pairs, 1)


def approaches(
    positions: np.ndarray,
    velocities: np.ndarray,
    radii: np.ndarray,
    within: float,
    margin: float = 0,
) -> Approaches:
    """The closing pairs whose surfaces come within `margin` in the next `within` seconds.

    `closest` and `distance` are of the centres, as if they passed through each other.
    """
    first, second = _near_pairs(positions, velocities, radii + margin / 2, within)
    apart, closing = positions[first] - positions[second], velocities[first] - velocities[second]
    speed2, rate = (closing * closing).sum(1), (apart * closing).sum(1)
    is_closing = rate < -_RESTING_SPEED * np.linalg.norm(apart, axis=1)
    first, second, apart, closing, speed2, rate = (
        x[is_closing] for x in (first, second, apart, closing, speed2, rate)
    )
    closest = -rate / speed2
    distance = np.linalg.norm(apart + closest[:, None] * closing, axis=1)
    depth = (radii[first] + radii[second]) ** 2 - distance**2
    contact = np.where(depth > 0, np.maximum(closest - np.sqrt(depth.clip(0) / speed2), 0), np.inf)
    return Approaches(first, second, closest, distance, contact)


def bounce(
    positions: np.ndarray, velocities: np.ndarray, masses: np.ndarray, restitution: float
) -> np.ndarray:
    """The velocities of two touching spheres afterwards, with no friction or spin."""
    normal = (positions[0] - positions[1]) / np.linalg.norm(positions[0] - positions[1])
    impulse = (1 + restitution) * ((velocities[0] - velocities[1]) @ normal) / (1 / masses).sum()
    return velocities + np.outer([-1, 1] / masses, impulse * normal)


@dataclass(frozen=True, eq=False)
class Paths:
    """Straight legs: from each of `times`, every sphere's position and velocity."""

    times: np.ndarray
    positions: np.ndarray
    velocities: np.ndarray
    collisions: list[tuple[float, int, int]]

    def _legs(self, times: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(self.times, times, "right") - 1, 0)

    def velocities_at(self, times: np.ndarray) -> np.ndarray:
        return self.velocities[self._legs(times)]

    def at(self, times: np.ndarray) -> np.ndarray:
        legs = self._legs(times)
        return (
            self.positions[legs] + (times - self.times[legs])[:, None, None] * self.velocities[legs]
        )


def fly(
    positions: np.ndarray,
    velocities: np.ndarray,
    radii: np.ndarray,
    seconds: float,
    masses: np.ndarray | None = None,
    restitution: float = 1.0,
) -> Paths:
    """From one collision to the next, with no time step. Without masses, all are equally dense."""
    if not 0 <= restitution <= 1:
        raise OrbitrtError(f"the restitution is {restitution:g}: give 0 to 1")
    masses = radii**3 if masses is None else masses
    legs = [(0.0, np.array(positions, float), np.array(velocities, float))]
    collisions: list[tuple[float, int, int]] = []
    while len(legs) <= _MOST_EVENTS:
        now, positions, velocities = legs[-1]
        meetings = approaches(positions, velocities, radii, seconds - now)
        if not (wait := float(meetings.contact.min(initial=np.inf))) <= seconds - now:
            times, places, speeds = (np.array(each) for each in zip(*legs, strict=True))
            return Paths(times, places, speeds, collisions)
        pair = [int(each[meetings.contact.argmin()]) for each in (meetings.first, meetings.second)]
        positions, velocities = positions + wait * velocities, velocities.copy()
        velocities[pair] = bounce(positions[pair], velocities[pair], masses[pair], restitution)
        legs.append((now + wait, positions, velocities))
        collisions.append((now + wait, pair[0], pair[1]))
    raise OrbitrtError(f"over {_MOST_EVENTS} collisions: give a shorter time or more restitution")
