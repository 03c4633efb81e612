"""Manual edits of a segmentation.

An edit records what the user drew, in image coordinates, so it applies to any model's output. The
structs are stored as JSON, so a renamed field keeps its serialized name with `field(name=)`.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, Literal
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr

from octviewer.core.arrays import BoolArray, Float32Array, UInt8Array, find_runs
from octviewer.segmentation.boundaries import BM, ILM, LayerBoundaries
from octviewer.segmentation.classes import BOUNDARY_CLASSES, SegmentationClass
from octviewer.segmentation.result import BScanSegmentation

Point = tuple[float, float]
Index = Annotated[int, Meta(ge=0)]
LesionName = Literal["IRF", "SRF", "SHRM", "PED"]
MAX_BRUSH_RADIUS_PX = 40
_Points = Annotated[tuple[Point, ...], Meta(min_length=1)]

_BLEND_FRACTION = 0.02
"""The fraction of the boundary's length over which it blends into each end of an edit."""
_SINGLE_POINT_BLEND_FRACTION = 0.06
_FORMAT_1_BOUNDARY_NAMES = {"ilm": ILM, "bruch": BM}
_SUBRETINAL_SPACE = "OS_TIPS", "RPE_TOP"
_SUB_RPE_SPACE = "RPE_BOTTOM", BM
_MIN_OPENED_HEIGHT_PX = 5
"""Two coincident boundaries move together unless an edit separates them by this much."""


class BoundaryEdit(Struct, frozen=True, omit_defaults=True):
    """The control points of part of a layer boundary."""

    bscan_index: Index = field(name="slice")
    target: str = field(name="surface")
    """One of `BOUNDARY_CLASSES`."""
    points: _Points
    is_interpolated: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "target", _FORMAT_1_BOUNDARY_NAMES.get(self.target, self.target))
        if self.target not in BOUNDARY_CLASSES:
            raise ValueError(f"target={self.target!r} is not one of {list(BOUNDARY_CLASSES)}")


class BrushStroke(Struct, frozen=True, omit_defaults=True):
    """Paints `target` over any class, or erases `target` alone."""

    bscan_index: Index
    target: LesionName
    points: _Points
    radius_px: Annotated[float, Meta(gt=0, le=MAX_BRUSH_RADIUS_PX)]
    erase: bool = False
    is_interpolated: ClassVar[bool] = False

    def has_effect(self, lesions: UInt8Array) -> bool:
        is_target = lesions[self.to_mask(lesions.shape)] == SegmentationClass[self.target].value
        return bool((is_target == self.erase).any())

    def to_mask(self, shape: tuple[int, ...]) -> BoolArray:
        """Return the pixels that the stroke covers."""
        mask = np.zeros(shape, np.uint8)
        centers = np.clip([self.points[0], *self.points], -(2**15), 2**15) - 0.5
        fixed_point = np.rint(16 * centers).astype(np.int32)
        diameter = max(round(2 * self.radius_px), 1)
        cv2.polylines(mask, [fixed_point], False, (1,), diameter, shift=4)
        return mask.view(bool)


class InterpolatedMask(Struct, frozen=True):
    """Replaces `target` in a range of A-scans."""

    bscan_index: Index
    target: LesionName
    columns: tuple[Index, Index]
    """The start and the exclusive stop."""
    runs: tuple[tuple[Index, Index, Index], ...]
    """The mask, run-length encoded as (column, start row, stop row)."""
    is_interpolated: ClassVar[bool] = True


Edit = BoundaryEdit | BrushStroke | InterpolatedMask

_LATEST_RESULTS = WeakKeyDictionary[BScanSegmentation, tuple[list[Edit], BScanSegmentation]]()


def apply_edits(
    segmentations: Sequence[BScanSegmentation], edits: Sequence[Edit]
) -> list[BScanSegmentation]:
    """Apply a volume's `edits` in order. An unedited B-scan keeps its object."""
    return [
        apply_bscan_edits(segmentation, (edit for edit in edits if edit.bscan_index == index))
        for index, segmentation in enumerate(segmentations)
    ]


def apply_bscan_edits(segmentation: BScanSegmentation, edits: Iterable[Edit]) -> BScanSegmentation:
    """The latest result is cached, so equal `edits` give the same object and one more is cheap."""
    edits = list(edits)
    if not edits:
        return segmentation
    applied, result = _LATEST_RESULTS.get(segmentation, ([], segmentation))
    if applied != edits[: len(applied)]:
        applied, result = [], segmentation
    for edit in edits[len(applied) :]:
        result = apply_edit(result, edit)
    _LATEST_RESULTS[segmentation] = edits, result
    return result


def apply_edit(segmentation: BScanSegmentation, edit: Edit) -> BScanSegmentation:
    """Return a new segmentation. Lesions follow a boundary, but a brush moves no boundary."""
    if isinstance(edit, BoundaryEdit):
        boundaries = _move_boundary(segmentation.boundaries, edit)
        return BScanSegmentation(boundaries, _fit_lesions(segmentation, boundaries))
    lesions = segmentation.lesions.copy()
    value = SegmentationClass[edit.target].value
    if isinstance(edit, InterpolatedMask):
        region = lesions[:, slice(*edit.columns)]
        region[region == value] = 0
        for column, start, stop in edit.runs:
            lesions[start:stop, column : column + 1] = value
    elif edit.erase:
        lesions[edit.to_mask(lesions.shape) & (lesions == value)] = 0
    else:
        lesions[edit.to_mask(lesions.shape)] = value
    return BScanSegmentation(segmentation.boundaries, lesions)


def apply_boundary_edit(
    boundary: Float32Array, points: Sequence[tuple[float, float]]
) -> Float32Array:
    """Return a copy of `boundary` that passes through the (x, y) `points`, given in any order.

    Column c spans x from c to c + 1. Of several points in one column, the last is used. The
    interpolation is PCHIP, which does not overshoot the points.
    """
    from scipy.interpolate import pchip_interpolate  # slow to import

    edited = np.array(boundary, np.float32)
    width = len(boundary)
    row_by_column = {int(np.clip(x, 0, width - 1)): y for x, y in points if np.isfinite(x + y)}
    if not row_by_column:
        return edited
    columns, rows = zip(*sorted(row_by_column.items()), strict=True)
    first, last = columns[0], columns[-1]
    if first < last:
        rows = pchip_interpolate(columns, rows, np.arange(first, last + 1))
    edited[first : last + 1] = rows

    blend_width = compute_blend_width(width, len(columns))
    weights = (1 + np.cos(np.pi * np.arange(1, blend_width + 1) / (blend_width + 1))) / 2
    for end, outside in ((first, edited[:first][::-1]), (last, edited[last + 1 :])):
        if len(outside) and np.isfinite(outside[0]):
            previous_row = boundary[end] if np.isfinite(boundary[end]) else outside[0]
            outside[:blend_width] += (edited[end] - previous_row) * weights[: len(outside)]
    return edited


def compute_blend_width(image_width: int, point_count: int) -> int:
    """Return the number of columns that a boundary edit changes beyond each of its ends."""
    fraction = _BLEND_FRACTION if point_count > 1 else _SINGLE_POINT_BLEND_FRACTION
    return max(round(fraction * image_width), 2)


def _move_boundary(boundaries: LayerBoundaries, edit: BoundaryEdit) -> LayerBoundaries:
    """The edited boundary pushes those that it would cross, so all stay in depth order."""
    edited = apply_boundary_edit(boundaries[edit.target], edit.points)
    rows = {name: boundaries[name].copy() for name in BOUNDARY_CLASSES}
    rows[edit.target] = edited
    names = list(rows)
    depth_index = names.index(edit.target)
    for name in names[:depth_index]:
        np.copyto(rows[name], edited, where=rows[name] > edited)
    for name in names[depth_index + 1 :]:
        np.copyto(rows[name], edited, where=rows[name] < edited)
    for top, bottom in (_SUBRETINAL_SPACE, _SUB_RPE_SPACE):
        if edit.target in (top, bottom):
            heights = rows[bottom] - rows[top]
            is_opened = (boundaries[bottom] <= boundaries[top]) & (heights > 0)
            for run in find_runs(heights > 0):
                if heights[run].max() < _MIN_OPENED_HEIGHT_PX:
                    partner = rows[top if edit.target == bottom else bottom]
                    np.copyto(partner[run], edited[run], where=is_opened[run])
    return LayerBoundaries(rows)


def _fit_lesions(previous: BScanSegmentation, boundaries: LayerBoundaries) -> UInt8Array:
    """Clear the pixels that have left a lesion's space, and fill those that have entered it."""
    lesions = previous.lesions.copy()
    is_moved = np.any(
        [previous.boundaries[name] != boundaries[name] for name in BOUNDARY_CLASSES], 0
    )
    columns = np.flatnonzero(is_moved)
    region = lesions[:, columns]
    centers = np.arange(len(lesions), dtype=np.float32)[:, None] + 0.5
    irf, srf, shrm, ped = (SegmentationClass[name].value for name in ("IRF", "SRF", "SHRM", "PED"))
    is_solid = (region == shrm).sum(axis=0) > (region == srf).sum(axis=0)
    spaces = (
        ((ILM, _SUBRETINAL_SPACE[0]), [irf], None),
        (_SUBRETINAL_SPACE, [srf, shrm], np.where(is_solid, shrm, srf)),
        (_SUB_RPE_SPACE, [ped], ped),
    )
    for (top, bottom), values, fill_value in spaces:
        was_inside, is_inside = (
            (rows[top][columns] <= centers) & (centers < rows[bottom][columns])
            for rows in (previous.boundaries, boundaries)
        )
        region[was_inside & ~is_inside & np.isin(region, values)] = 0
        if fill_value is not None:
            np.copyto(region, np.uint8(fill_value), where=is_inside & ~was_inside)
    lesions[:, columns] = region
    return lesions
