"""Spheres' boxes, refined below a pixel from whatever shows of their limbs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import fft

from orbitrt.runtime.boxes import iou, share_inside
from orbitrt.runtime.camera import Camera
from orbitrt.runtime.detections import Detections
from orbitrt.runtime.drawing import to_bytes
from orbitrt.tracking.calibration import Eye

# The search is on a patch of this side, in which the box has this radius.
_SIDE, _RADIUS, _RADII = 64, 20.0, np.arange(8.0, 26.0)
_RAYS, _STEP, _PEAKS, _REACH, _TOLERANCE = 96, 0.5, 3, 0.16, 0.4
_TURNS = np.exp(2j * np.pi * np.arange(_RAYS) / _RAYS)
_DESIGN = np.column_stack([_TURNS.real, _TURNS.imag, np.ones(_RAYS)]).astype(np.float32)
# Edges are measured in the logarithm, so that a limb in shadow counts like one in the sun.
_BRIGHTNESS, _FAINT = np.log(np.arange(256, dtype=np.float32) + 20), 0.02
# For the first sphere in a box, and for a second, which the first may partly hide.
_LEAST_VOTES, _FILLS_ITS_BOX, _SAME_SPHERE = (0.45, 0.25), 0.75, 0.8
_SMALLEST_RADIUS, _LARGEST_RADIUS, _MOST_BOXES = 8, 96, 128
# Clutter traces this share of any circle by chance, and more of a small one.
_CHANCE_LIMB, _CHANCE_PIXELS = 0.22, 2.5


def _rings() -> np.ndarray:
    """Each radius as a filter that answers to edges along its circle, and against those across."""
    steps = fft.fftfreq(_SIDE, 1 / _SIDE)
    places = steps + 1j * steps[:, None]
    rings = np.exp(-0.5 * ((np.abs(places) - _RADII[:, None, None]) / 0.7) ** 2)
    rings /= rings.sum((1, 2), keepdims=True)
    return fft.fft2(rings * np.exp(-2j * np.angle(places))).astype(np.complex64)


def _triples() -> tuple[np.ndarray, np.ndarray]:
    """Three rays, from a short arc to the whole circle, and what solves for a circle on them."""
    gaps = _RAYS * np.array([[3], [4], [6], [8]]) // 24
    rays = ((np.arange(_RAYS)[::2] + np.arange(3)[:, None, None] * gaps) % _RAYS).reshape(3, -1).T
    return rays, np.linalg.inv(_DESIGN[rays])


_RINGS, (_TRIPLES, _SOLVERS) = _rings(), _triples()
_PLACES = np.arange(_SIDE) - _SIDE / 2
# Circles that lie about within the box. A small one finds edges along it more easily by chance.
_ROOM = (_RADII[:, None, None] / _RADIUS) ** 0.25 * (
    np.maximum(np.abs(_PLACES), np.abs(_PLACES[:, None])) + _RADII[:, None, None] <= 1.4 * _RADIUS
)


def _edges(image: np.ndarray) -> np.ndarray:
    """Each slope squared, as a complex number: a limb may be lighter or darker than the sky."""
    across, down = (cv2.Scharr(image, -1, *way, scale=1 / 32) for way in ((1, 0), (0, 1)))
    mean = np.full((1, np.atleast_3d(image).shape[2]), 1 / np.atleast_3d(image).shape[2])
    parts = across * across - down * down, 2 * across * down
    return cv2.merge([cv2.transform(part, mean) for part in parts])


def _complex(pairs: np.ndarray) -> np.ndarray:
    return pairs.view(np.complex64)[..., 0]


def _slant(eye: Eye, centre: np.ndarray) -> np.ndarray:
    """What takes a circle to a sphere's outline there: the lens and the view both stretch it."""
    flat = eye.undistort(centre + np.array([[0.0, 0], [1, 0], [0, 1]]))
    rays = np.column_stack([flat, np.ones(3)])
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    steps = rays[1:] - rays[0]
    values, vectors = np.linalg.eigh(steps @ steps.T)
    return vectors * np.sqrt(values.max() / values) @ vectors.T


@dataclass(frozen=True, eq=False)
class _Outline:
    """`centre` counts from a pixel's centre, and `limb` is the share of it that was seen."""

    centre: np.ndarray
    radius: float
    limb: float = 0.0

    @property
    def is_convincing(self) -> bool:
        is_large = self.radius >= _SMALLEST_RADIUS
        return is_large and self.limb > _CHANCE_LIMB + _CHANCE_PIXELS / self.radius


def _guesses(image: np.ndarray, box: _Outline, slant: np.ndarray) -> Iterator[_Outline]:
    """The circles with the most edge along them. A box often holds two spheres that touch."""
    scale = slant * box.radius / _RADIUS
    warp = np.column_stack([scale, box.centre - scale @ np.full(2, _SIDE / 2)])
    smooth = cv2.GaussianBlur(image, (0, 0), max(box.radius / _RADIUS / 2.5, 0.3))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch = cv2.warpAffine(smooth, warp, (_SIDE, _SIDE), None, flags, cv2.BORDER_REPLICATE)
    edges = _complex(_edges(patch))
    edges /= np.abs(edges) + _FAINT**2
    room = _ROOM * (_RADII[:, None, None] * box.radius / _RADIUS >= _SMALLEST_RADIUS)
    for least in _LEAST_VOTES:
        votes = fft.ifft2(fft.fft2(edges) * _RINGS).real * room
        ring, row, column = np.unravel_index(votes.argmax(), votes.shape)
        if votes[ring, row, column] < least:
            return
        centre = box.centre + scale @ _PLACES[[column, row]]
        yield _Outline(centre, float(_RADII[ring]) * box.radius / _RADIUS)
        away = np.hypot(_PLACES - _PLACES[column], _PLACES[:, None] - _PLACES[row])
        edges *= np.abs(away - _RADII[ring]) > 2


def _peaks(edges: np.ndarray, guess: _Outline, slant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along each ray, the sharpest edges that face it: how far out each is, and how clear."""
    reach = round(max(_REACH * guess.radius, 2) / _STEP) + 4
    offsets = _STEP * np.arange(-reach, reach + 1)
    points = guess.centre + (_DESIGN[:, :2] @ slant)[:, None] * (guess.radius + offsets)[:, None]
    rays = _complex(cv2.remap(edges, points.astype(np.float32), None, cv2.INTER_CUBIC))
    facing = (rays * _TURNS.conj()[:, None] ** 2).real.clip(0)
    slopes = np.sqrt(facing)
    before, at, after = slopes[:, 3:-5], slopes[:, 4:-4], slopes[:, 5:-3]
    # A limb is a narrow ridge, where the edge of the shadow is a broad one.
    ridges = (at - (slopes[:, :-8] + slopes[:, 8:]) / 2).clip(0) * ((at > before) & (at >= after))
    ridges *= (facing / (np.abs(rays) + 1e-12))[:, 4:-4] ** 4
    chosen = np.arange(_RAYS)[:, None], np.argsort(-ridges, 1)[:, :_PEAKS]
    before, at, after, ridges = (each[chosen] for each in (before, at, after, ridges))
    between = (after - before) / np.where(ridges > 0, 2 * (2 * at - before - after), np.inf)
    places, clarity = offsets[chosen[1] + 4] + _STEP * between, ridges / (ridges + _FAINT)
    return places.T.astype(np.float32), clarity.T.astype(np.float32)


def _fit(edges: np.ndarray, guess: _Outline, slant: np.ndarray) -> _Outline:
    """The best circle through three rays' sharpest edges, then least squares on those near it."""
    places, clarity = _peaks(edges, guess, slant)

    def support(fits: np.ndarray) -> np.ndarray:
        misses = (places[:, None] - fits @ _DESIGN.T) / _TOLERANCE
        return clarity[:, None] * np.exp(-0.5 * np.minimum(misses * misses, 30))

    fits = (_SOLVERS @ places[0][_TRIPLES, None])[..., 0]
    fit = fits[support(fits).max(0).sum(1).argmax()]
    for _ in range(4):
        weights = support(fit[None])[:, 0]
        information = (_DESIGN.T * weights.sum(0)) @ _DESIGN + 1e-3 * np.eye(3)
        fit = np.linalg.solve(information, _DESIGN.T @ (weights * places).sum(0))
    return _Outline(guess.centre + slant @ fit[:2], guess.radius + fit[2], weights.max(0).mean())


def _spheres_in(
    image: np.ndarray, camera: Camera, eye: Eye, box: np.ndarray
) -> Iterator[np.ndarray]:
    centre = (box[:2] + box[2:]) / 2
    slant = _slant(eye, centre)
    extent = np.linalg.norm(slant, axis=1)
    radius = float(((box[2:] - box[:2]) / extent).max()) / 2
    corner = (centre - 1.7 * radius * extent).astype(int).clip(0)
    x2, y2 = (centre + 1.7 * radius * extent).astype(int) + 1
    part, shrink = image[corner[1] : y2, corner[0] : x2], 1 + int(radius / _LARGEST_RADIUS)
    part = cv2.resize(part, None, None, 1 / shrink, 1 / shrink, cv2.INTER_AREA)
    part = cv2.LUT(to_bytes(np.atleast_3d(part)[..., :3], camera), _BRIGHTNESS)
    edges, start = _edges(part), _Outline((centre - corner) / shrink - 0.5, radius / shrink)
    for guess in _guesses(part, start, slant):
        its_slant = _slant(eye, corner + shrink * guess.centre)
        if not (found := _fit(edges, guess, its_slant)).is_convincing:
            return
        found = _fit(edges, found, its_slant)
        middle = corner + shrink * (found.centre + 0.5)
        half = shrink * found.radius * np.linalg.norm(its_slant, axis=1)
        yield (refined := np.r_[middle - half, middle + half])
        if iou(refined, box) > _FILLS_ITS_BOX:
            return


def refine(
    found: Detections, followed: Detections, frame: np.ndarray, camera: Camera, eye: Eye
) -> Detections:
    """The spheres in these boxes, each with its box's score. A box with none is dropped.

    The `followed` boxes are where spheres are expected, should the detector have missed them.
    """
    found = found[(found.xyxy[:, 2:] - found.xyxy[:, :2]).max(1) >= 2 * _SMALLEST_RADIUS]
    image, starts = camera.develop(frame), Detections.merge([found[:_MOST_BOXES], followed])
    limits, rows, boxes = np.tile(image.shape[1::-1], 2), list[int](), np.empty((0, 4))
    for row, box in enumerate(starts.xyxy.astype(float)):
        # The detector often boxes a sphere's markings too.
        overlaps = (share_inside if row < len(starts) - len(followed) else iou)(box, boxes)
        if (
            share_inside(box, np.r_[0, 0, limits[:2]]) > 0.5
            and not (overlaps > _FILLS_ITS_BOX).any()
        ):
            for sphere in _spheres_in(image, camera, eye, box):
                if not (iou(sphere, boxes) > _SAME_SPHERE).any():
                    rows, boxes = [*rows, row], np.vstack([boxes, sphere])
    corners, overflow = boxes.clip(0, limits).astype(np.float32), len(found) > _MOST_BOXES
    return replace(starts[np.array(rows, int)], xyxy=corners, overflow=found.overflow or overflow)
