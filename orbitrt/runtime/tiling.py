"""Large frames at full resolution: overlapping tiles, merged across their seams."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orbitrt.runtime.boxes import area, intersect, iou, share_inside, shared_area
from orbitrt.runtime.detections import Detections

OVERLAP = 0.2
_SEAM_PIXELS = 3
_SAME_OBJECT_IOU = 0.5
_PIECE_INSIDE = 0.7
_PIECES_ARE_ALL_OF_IT = 0.8


def plan_tiles(frame_height: int, frame_width: int, height: int, width: int) -> np.ndarray:
    """Corners of the tiles, row by row. None for a frame that the input holds whole."""

    def spans(length: int, size: int) -> list[tuple[int, int]]:
        spare = max(length - size, 0)
        starts = np.linspace(0, spare, math.ceil(spare / (size * (1 - OVERLAP))) + 1)
        return [(start, min(start + size, length)) for start in starts.round().astype(int)]

    rows, columns = spans(frame_height, height), spans(frame_width, width)
    tiles = np.array([(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns])
    return tiles if len(tiles) > 1 else tiles[:0]


def _group_across_seams(tiles: np.ndarray, parts: Sequence[Detections]) -> np.ndarray:
    """Number the objects. Two tiles saw the same one if they agree on the strip they share."""
    starts = np.cumsum([0, *map(len, parts)])
    leaders = list(range(starts[-1]))

    def leader(box: int) -> int:
        while leaders[box] != box:
            leaders[box] = leaders[leaders[box]]
            box = leaders[box]
        return box

    occupied = np.flatnonzero(np.diff(starts))
    for position, first in enumerate(occupied.tolist()):
        later = occupied[position + 1 :]
        strips = intersect(tiles[first], tiles[later])
        overlapping = area(strips) > 0
        for second, strip in zip(later[overlapping].tolist(), strips[overlapping], strict=True):
            a, b = parts[first], parts[second]
            agreement = iou(intersect(a.xyxy, strip)[:, None], intersect(b.xyxy, strip))
            agreement *= a.classes[:, None] == b.classes
            # Only mutual best matches, so that two neighbours are not chained into one.
            for row, column in np.argwhere(agreement > _SAME_OBJECT_IOU):
                if agreement[row].argmax() == column and agreement[:, column].argmax() == row:
                    leaders[leader(starts[first] + row)] = leader(starts[second] + column)
    return np.array([leader(box) for box in range(starts[-1])], int)


def merge_tiles(
    tiles: np.ndarray, in_tiles: Sequence[Detections], in_overview: Detections
) -> Detections:
    """Join each tile's boxes with those from the whole frame, which sees what no tile holds."""
    parts = [
        replace(found, xyxy=found.xyxy + np.tile(tile[:2], 2).astype(np.float32))
        for tile, found in zip(tiles, in_tiles, strict=True)
    ]
    pieces = Detections.merge(parts)
    own_tile = np.repeat(tiles, [len(part) for part in parts], axis=0)
    is_seam = own_tile != (0, 0, *tiles[-1, 2:])
    is_cut = ((np.abs(pieces.xyxy - own_tile) < _SEAM_PIXELS) & is_seam).any(axis=1)

    # An object takes the best box that saw it whole, or else the union of its pieces.
    groups = _group_across_seams(tiles, parts)
    order = np.lexsort((-pieces.scores, is_cut, groups))
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    objects, partial = pieces[order[firsts]], is_cut[order[firsts]]
    if partial.any():
        objects.xyxy[partial, :2] = np.minimum.reduceat(pieces.xyxy[order, :2], firsts)[partial]
        objects.xyxy[partial, 2:] = np.maximum.reduceat(pieces.xyxy[order, 2:], firsts)[partial]

    superseded, is_new = np.zeros(len(objects), bool), np.zeros(len(in_overview), bool)
    for index, box in enumerate(in_overview.xyxy):
        near = np.flatnonzero(shared_area(box, objects.xyxy))
        near = near[objects.classes[near] == in_overview.classes[index]]
        rivals, is_piece = objects.xyxy[near], partial[near]
        # The overview is coarse: its box for a small object is loose, and may span two.
        enough = np.where(is_piece, _PIECES_ARE_ALL_OF_IT, _SAME_OBJECT_IOU / 2)
        covered = share_inside(box, rivals[~is_piece]).sum()
        if covered <= _SAME_OBJECT_IOU and not (iou(box, rivals) > enough).any():
            is_new[index] = True
            superseded[near[is_piece & (share_inside(rivals, box) > _PIECE_INSIDE)]] = True
    merged = Detections.merge([objects[~superseded], in_overview[is_new]])
    return merged[np.argsort(-merged.scores, kind="stable")]
