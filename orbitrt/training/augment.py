"""Random changes to pictures and their boxes. Pictures are uint8, or uint16 from a deep camera."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from orbitrt.data.samples import SMALL_SIDE
from orbitrt.runtime.boxes import area, shared_area
from orbitrt.runtime.letterbox import PAD

_ZOOM, _SHIFT = 0.5, 0.1
_BRIGHTNESS, _SATURATION, _MOST_NOISE = 0.4, 0.7, 0.03
_LEAST_VISIBLE, _LEAST_SIDE, _SPECK_SIDE = 0.1, 2, 3
_PASTES = 3


@dataclass(frozen=True, eq=False)
class Picture:
    image: np.ndarray
    """Height, width and channels."""
    boxes: np.ndarray
    classes: np.ndarray


def _white(image: np.ndarray) -> int:
    return int(np.iinfo(image.dtype).max)


def turn(picture: Picture, rng: np.random.Generator) -> Picture:
    """A mirror and a quarter turn. Space has no up, and other angles would loosen the boxes."""
    image, boxes = picture.image, picture.boxes.copy()
    if rng.random() < 0.5:
        image, boxes = cv2.transpose(image), boxes[:, [1, 0, 3, 2]]
    for axis in (0, 1):  # x, then y
        if rng.random() < 0.5:
            image = cv2.flip(image, 1 - axis)
            boxes[:, [axis, axis + 2]] = image.shape[1 - axis] - boxes[:, [axis + 2, axis]]
    return Picture(np.atleast_3d(image), boxes, picture.classes)


def equalise(picture: Picture) -> Picture:
    shares = np.bincount(picture.image.ravel()).cumsum() / picture.image.size
    curve = (shares * _white(picture.image)).astype(picture.image.dtype)
    return replace(picture, image=curve[picture.image])


def paste_small_objects(picture: Picture, rng: np.random.Generator) -> Picture:
    """Copy small objects to places where they cover nothing."""
    image, boxes, classes = picture.image.copy(), picture.boxes, picture.classes
    small = np.flatnonzero(area(boxes) < SMALL_SIDE**2)
    for index in rng.choice(small, _PASTES) if len(small) else ():
        outline = np.concatenate([np.floor(boxes[index, :2]), np.ceil(boxes[index, 2:])]).astype(
            int
        )
        x1, y1, x2, y2 = outline
        patch = picture.image[y1:y2, x1:x2]
        y, x = rng.integers(np.subtract(image.shape[:2], patch.shape[:2]) + 1)
        shift = np.tile([x - x1, y - y1], 2)
        # A patch that holds part of a neighbour would add an object with no label.
        is_alone = np.count_nonzero(shared_area(outline, picture.boxes)) == 1
        if is_alone and not shared_area(outline + shift, boxes).any():
            image[y : y + patch.shape[0], x : x + patch.shape[1]] = patch
            boxes, classes = (
                np.vstack([boxes, boxes[index] + shift]),
                np.append(classes, classes[index]),
            )
    return Picture(image, boxes, classes)


def contrast_quartet(picture: Picture, rng: np.random.Generator) -> list[Picture]:
    """CS-YOLOv5's contrast mosaic is made of one picture in these four forms."""
    forms = [picture, equalise(picture), paste_small_objects(picture, rng), turn(picture, rng)]
    return [forms[index] for index in rng.permutation(4)]


def compose(
    pictures: Sequence[Picture], size: tuple[int, int], rng: np.random.Generator, share: float = 1
) -> Picture:
    """One picture near the middle, or four that meet at a random point, at a random zoom.

    A canvas that is a `share` of the full size shows them whole, or a part at their own scale.
    """
    first, extent = pictures[0].image, np.array(size[::-1])
    canvas = np.full((*size, first.shape[2]), PAD * _white(first) // 255, first.dtype)
    zoom = rng.uniform(1 - _ZOOM, 1 + _ZOOM) * share ** min(rng.uniform(0, 2), 1)
    # Shrunk to a speck, an object would teach the network that stars are objects.
    labelled = np.concatenate([picture.boxes for picture in pictures])
    smallest = (labelled[:, 2:] - labelled[:, :2]).max(axis=1).min(initial=np.inf)
    zoom = max(zoom, _SPECK_SIDE / max(smallest, _SPECK_SIDE))
    spread = _SHIFT + (max(zoom / share - 1, 0) if len(pictures) == 1 else zoom / share) / 2
    meeting = extent * (0.5 + rng.uniform(-spread, spread, 2))
    sides = [(0.5, 0.5)] if len(pictures) == 1 else [(1, 1), (0, 1), (1, 0), (0, 0)]
    placed = []
    for picture, side in zip(pictures, sides, strict=True):
        corner = meeting - zoom * np.multiply(side, picture.image.shape[1::-1])
        # warpAffine measures from pixel centres, and boxes from pixel edges.
        matrix = np.column_stack([zoom * np.eye(2), corner + (zoom - 1) / 2])
        cv2.warpAffine(picture.image, matrix, size[::-1], canvas, borderMode=cv2.BORDER_TRANSPARENT)
        placed.append(picture.boxes * zoom + np.tile(corner, 2))
    whole = np.concatenate(placed)
    boxes = whole.clip(0, np.tile(extent, 2))
    is_cut = (boxes != whole).any(axis=1)
    is_sliver = ((boxes[:, 2:] - boxes[:, :2]).min(axis=1) < _LEAST_SIDE) & is_cut
    kept = (area(boxes) > _LEAST_VISIBLE * area(whole)) & ~is_sliver
    classes = np.concatenate([picture.classes for picture in pictures])
    return Picture(canvas, boxes[kept], classes[kept])


def expose(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Vary brightness, saturation and noise. Returns float32 RGB planes from 0 to 1."""
    gain, saturation = rng.uniform(-1, 1, 2) * (_BRIGHTNESS, _SATURATION) + 1
    channels = image.shape[2]
    mixing = saturation * np.eye(channels)[::-1] + (1 - saturation) / channels
    planes = (mixing * gain / _white(image)).astype(np.float32) @ image.reshape(-1, channels).T
    if rng.random() < 0.25:
        planes = planes + rng.standard_normal(planes.shape[1], np.float32) * rng.uniform(
            0, _MOST_NOISE
        )
    return planes.clip(0, 1).reshape(channels, *image.shape[:2]).astype(np.float32, copy=False)
