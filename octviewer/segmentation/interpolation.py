"""Interpolation of a lesion class or a boundary between manually edited B-scans."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array, find_runs
from octviewer.segmentation.classes import BOUNDARY_CLASSES, SegmentationClass
from octviewer.segmentation.edits import (
    BoundaryEdit,
    BrushStroke,
    Edit,
    InterpolatedMask,
    LesionName,
    apply_edits,
    compute_blend_width,
)
from octviewer.segmentation.result import BScanSegmentation

_CONTROL_POINT_PITCH_PX = 8


def find_key_indices(edits: Sequence[Edit], target: str) -> list[int]:
    """Return the B-scans on which `target` was edited manually, in order."""
    return sorted({e.bscan_index for e in edits if e.target == target and not e.is_interpolated})


def find_outdated_edits(edits: Sequence[Edit], target: str) -> list[Edit]:
    """Return the edits that a new interpolation replaces. One that was retouched is kept."""
    key_indices = find_key_indices(edits, target)
    return [e for e in edits if e.target == target and e.bscan_index not in key_indices]


def interpolate_edits(
    segmentations: Sequence[BScanSegmentation], edits: Sequence[Edit], target: str
) -> list[Edit]:
    """Return an edit of `target` for each B-scan between two on which it was edited manually.

    `segmentations` are unedited. Only the A-scans that the two B-scans' edits span are changed.
    The result replaces `find_outdated_edits(edits, target)`.
    """
    outdated = find_outdated_edits(edits, target)
    edits = [edit for edit in edits if edit not in outdated]
    edited = apply_edits(segmentations, edits)
    interpolate = _interpolate_boundary if target in BOUNDARY_CLASSES else _interpolate_mask
    results: list[Edit | None] = []
    for first, last in pairwise(find_key_indices(edits, target)):
        if len({item.lesions.shape for item in edited[first : last + 1]}) > 1:
            continue
        key_edits = [e for e in edits if e.target == target and e.bscan_index in (first, last)]
        columns = _get_column_span(key_edits, edited[first].lesions.shape[1])
        for index in range(first + 1, last) if columns.start < columns.stop else ():
            weight = (index - first) / (last - first)
            keys = edited[first], edited[last]
            results.append(interpolate(index, edited[index], keys, weight, target, columns))
    return [edit for edit in results if edit]


def _get_column_span(edits: Sequence[Edit], width: int) -> slice:
    positions: list[float] = []
    for edit in edits:
        if isinstance(edit, InterpolatedMask):
            positions += [edit.columns[0], edit.columns[1] - 1]
            continue
        if isinstance(edit, BrushStroke):
            radius = edit.radius_px + 1
        else:
            radius = compute_blend_width(width, len(edit.points))
        positions += [x + offset for x, _ in edit.points for offset in (-radius, radius)]
    return slice(max(int(min(positions)), 0), min(int(max(positions)) + 1, width))


def _interpolate_boundary(
    bscan_index: int,
    segmentation: BScanSegmentation,
    keys: tuple[BScanSegmentation, BScanSegmentation],
    weight: float,
    target: str,
    columns: slice,
) -> BoundaryEdit | None:
    """The blended curve is shifted and tilted to join this B-scan's boundary outside `columns`."""
    rows = (1 - weight) * keys[0].boundaries[target] + weight * keys[1].boundaries[target]
    offsets = segmentation.boundaries[target] - rows
    offsets[columns] = np.nan
    rows = rows + _fill_gaps(offsets)
    sampled = {*range(columns.start, columns.stop, _CONTROL_POINT_PITCH_PX), columns.stop - 1}
    points = [(x + 0.5, round(float(rows[x]), 2)) for x in sorted(sampled) if np.isfinite(rows[x])]
    return (
        BoundaryEdit(bscan_index, target, tuple(points), is_interpolated=True) if points else None
    )


def _interpolate_mask(
    bscan_index: int,
    segmentation: BScanSegmentation,
    keys: tuple[BScanSegmentation, BScanSegmentation],
    weight: float,
    target: str,
    columns: slice,
) -> InterpolatedMask:
    """Shape-based interpolation (Raya and Udupa, IEEE TMI 9:32, 1990), after alignment on BM."""
    distances = []
    for key in keys:
        shifts = np.rint(_fill_gaps(key.boundaries.bm - segmentation.boundaries.bm)[columns])
        mask = key.lesions[:, columns] == SegmentationClass[target].value
        rows = (np.arange(len(mask))[:, None] + shifts.astype(np.intp)).clip(0, len(mask) - 1)
        distances.append(_compute_signed_distance(np.take_along_axis(mask, rows, axis=0)))
    first, last = distances
    # The lower bound makes a region that only one B-scan has shrink linearly to nothing.
    blend = (1 - weight) * np.maximum(first, last - last.max(initial=0))
    blend += weight * np.maximum(last, first - first.max(initial=0))
    runs = tuple(
        (column, int(run.start), int(run.stop))
        for column, is_inside in enumerate(blend.T > 0, columns.start)
        for run in find_runs(is_inside)
    )
    return InterpolatedMask(
        bscan_index, cast(LesionName, target), (columns.start, columns.stop), runs
    )


def _compute_signed_distance(mask: BoolArray) -> Float32Array:
    """Return each pixel's distance to the edge of `mask`, which is positive inside."""
    inside, outside = (
        cv2.distanceTransform(pixels.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        for pixels in (mask, ~mask)
    )
    return np.asarray(np.clip(inside - outside, -len(mask), len(mask)), np.float32)


def _fill_gaps(values: Float32Array) -> np.ndarray:
    """Interpolate linearly across NaN. All zero if no value is finite."""
    known = np.flatnonzero(np.isfinite(values))
    columns = np.arange(len(values))
    return np.interp(columns, known, values[known]) if len(known) else np.zeros(len(values))
