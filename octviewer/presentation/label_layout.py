"""Positions for labels that overlap neither each other nor the lines that they describe."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_STEP_PX = 8
_MARGIN_PX = 5
_MIN_LEADER_PX = 24
_LINE_SAMPLE_COUNT = 48
_DEPTH_COST = 5
"""Per pixel that a label extends below its preferred position, relative to leader length."""
_CROSSING_COST_PX = 400
"""The extra leader length that is accepted to keep a leader from passing under another label."""


class LabelPosition(NamedTuple):
    corner: np.ndarray
    """The label's top left corner."""
    leader: np.ndarray
    """Two points: the upper end of the line, and the label's nearest point."""


def layout_labels(
    lines: Sequence[np.ndarray], sizes: Sequence[tuple[int, int]], bounds: tuple[int, int, int, int]
) -> list[LabelPosition | None]:
    """Return the position of each line's label, or None if `bounds` has no room for it.

    A line is two (x, y) points, a size is (width, height), and `bounds` is (left, top, right,
    bottom). A label is preferably above its line, where it covers the least retina.
    """
    line_points = [np.linspace(start, end, _LINE_SAMPLE_COUNT) for start, end in lines]
    boxes: list[np.ndarray] = []
    positions: list[LabelPosition | None] = []
    for line, size in zip(lines, sizes, strict=True):
        obstacles = np.vstack([np.tile(np.vstack(line_points), 2), *boxes])
        corners = _find_free_corners(obstacles, size, bounds)
        if not len(corners):
            positions.append(None)
            continue
        anchor = line[line[:, 1].argmin()]
        ends = np.clip(anchor, corners, corners + size)
        leaders = np.linspace(anchor, ends, _LINE_SAMPLE_COUNT, axis=1)
        preferred = anchor - (0, _MIN_LEADER_PX)
        costs = np.hypot(*(ends - preferred).T)
        costs += _DEPTH_COST * np.maximum(corners[:, 1] + size[1] - preferred[1], 0)
        for box in boxes:
            is_inside = ((box[:2] < leaders) & (leaders < box[2:])).all(axis=2)
            costs += _CROSSING_COST_PX * is_inside.any(axis=1)
        best = costs.argmin()
        boxes.append(np.concatenate([corners[best], corners[best] + size]))
        line_points.append(leaders[best])
        positions.append(LabelPosition(corners[best], leaders[best, [0, -1]]))
    return positions


def _find_free_corners(
    obstacles: np.ndarray, size: tuple[int, int], bounds: tuple[int, int, int, int]
) -> np.ndarray:
    """Return each (x, y) on a grid where a box of `size` overlaps none of the boxes `obstacles`."""
    coordinates = []
    overlaps = []
    for axis, length in enumerate(size):
        starts = np.arange(bounds[axis], bounds[axis + 2] - length + 1, _STEP_PX)
        low = obstacles[:, axis] - _MARGIN_PX - length
        high = obstacles[:, axis + 2] + _MARGIN_PX
        coordinates.append(starts)
        overlaps.append(((low < starts[:, None]) & (starts[:, None] < high)).astype(np.float32))
    x_indices, y_indices = np.nonzero(overlaps[0] @ overlaps[1].T == 0)
    return np.stack([coordinates[0][x_indices], coordinates[1][y_indices]], axis=1)
