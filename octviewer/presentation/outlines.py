"""Lesion outlines and layer boundaries as styled polylines, for the window and the reports."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, UInt8Array, find_runs
from octviewer.segmentation.classes import LESIONS
from octviewer.segmentation.result import BScanSegmentation

type Color = tuple[int, int, int]


class LineStyle(NamedTuple):
    label: str
    color: Color
    dashes: tuple[float, ...] = ()
    """Alternating dash and gap lengths, in line widths. Empty for a solid line."""


LESION_STYLES = {
    "IRF": LineStyle("IRF", (255, 120, 85)),
    "SRF": LineStyle("SRF", (70, 190, 255), (6, 2)),
    "SHRM": LineStyle("SHRM", (245, 230, 70), (1.5, 1.5)),
    "PED": LineStyle("PED", (225, 140, 255), (6, 2, 1.5, 2)),
}
"""The dash pattern identifies a class without its color."""
LESION_DESCRIPTIONS = {
    "IRF": "Intraretinal fluid",
    "SRF": "Subretinal fluid",
    "SHRM": "Subretinal hyperreflective material",
    "PED": "Pigment epithelial detachment, including drusen",
}
BOUNDARY_STYLES = {
    "ILM": LineStyle("ILM", (40, 180, 255)),
    "RNFL_GCL": LineStyle("RNFL/GCL", (255, 140, 20)),
    "IPL_INL": LineStyle("IPL/INL", (0, 225, 210)),
    "INL_OPL": LineStyle("INL/OPL", (255, 110, 185)),
    "OPL_ONL": LineStyle("OPL/ONL", (205, 225, 110)),
    "EZ": LineStyle("EZ", (95, 110, 255)),
    "OS_TIPS": LineStyle("OS tips", (235, 165, 0)),
    "RPE_TOP": LineStyle("RPE top", (255, 55, 80)),
    "RPE_BOTTOM": LineStyle("RPE base", (175, 90, 255)),
    "BM": LineStyle("BM", (20, 205, 90)),
}
"""In depth order, which identifies a boundary without its color."""
STYLES = BOUNDARY_STYLES | LESION_STYLES
_UPSAMPLING = 2
"""A contour passes through pixel centers, so without it a lesion one pixel thick has no area."""
_SMOOTHING_POINT_COUNT = 5
_GAP = np.full((1, 2), np.nan)


def trace_outlines(
    segmentation: BScanSegmentation, names: Iterable[str], visible_pixels: BoolArray | None = None
) -> dict[str, np.ndarray]:
    """Return the (x, y) points of each lesion class or boundary in `names`.

    A row of NaN separates polylines, and replaces each point outside `visible_pixels`: a line over
    masked pixels could trace the text that was removed.
    """
    lesions = {lesion.name: lesion.value for lesion in LESIONS}
    outlines = {}
    for name in names:
        if name in lesions:
            points = _trace_regions(segmentation.lesions == lesions[name])
        else:
            rows = segmentation.boundaries[name]
            points = np.stack([np.arange(len(rows)) + 0.5, rows], axis=1)
        if visible_pixels is not None:
            max_indices = np.subtract(visible_pixels.shape[::-1], 1)
            x, y = np.nan_to_num(points).clip(0, max_indices).astype(np.intp).T
            points[~visible_pixels[y, x]] = np.nan
        outlines[name] = points
    return outlines


def find_unsegmented_columns(segmentation: BScanSegmentation) -> BoolArray:
    """Return the A-scans that have no retinal thickness."""
    return np.asarray(np.isnan(segmentation.boundaries.ilm + segmentation.boundaries.bm))


def draw_outlines(
    rgb: UInt8Array,
    outlines: dict[str, np.ndarray],
    transform: Callable[[np.ndarray], np.ndarray] = np.asarray,
    line_width: int = 2,
) -> None:
    """Draw on `rgb` in place. `transform` maps image points to its coordinates."""
    for name, points in outlines.items():
        for segment in find_runs(np.isfinite(points[:, 1])):
            draw_styled_line(rgb, transform(points[segment]), STYLES[name], line_width)


def draw_styled_line(
    rgb: UInt8Array, points: np.ndarray, style: LineStyle, line_width: int = 2
) -> None:
    polylines = _split_dashes(points, style.dashes, line_width) if style.dashes else [points]
    fixed_point = [np.rint(16 * (polyline - 0.5)).astype(np.int32) for polyline in polylines]
    cv2.polylines(rgb, fixed_point, False, style.color, line_width, cv2.LINE_AA, shift=4)


def _split_dashes(
    points: np.ndarray, dashes: tuple[float, ...], line_width: int
) -> list[np.ndarray]:
    distances = np.concatenate([[0], np.hypot(*np.diff(points, axis=0).T).cumsum()])
    samples = np.arange(0, distances[-1], 0.5)
    resampled = np.stack([np.interp(samples, distances, axis) for axis in points.T], axis=1)
    # OpenCV's round caps extend each dash by one line width, so the pattern is scaled up.
    ends = 1.6 * line_width * np.cumsum(dashes)
    is_dash = np.searchsorted(ends, samples % ends[-1]) % 2 == 0
    return [resampled[dash] for dash in find_runs(is_dash)]


def _trace_regions(mask: BoolArray) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return np.empty((0, 2))
    region = mask[top : top + height, left : left + width].view(np.uint8)
    upsampled = region.repeat(_UPSAMPLING, axis=0).repeat(_UPSAMPLING, axis=1)
    contours, _ = cv2.findContours(upsampled, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    offsets = np.arange(_SMOOTHING_POINT_COUNT) - _SMOOTHING_POINT_COUNT // 2
    polylines = []
    for contour in contours:
        windows = np.arange(len(contour) + 1)[:, None] + offsets  # the extra point closes it
        smoothed = contour[windows % len(contour), 0].mean(axis=1)
        polylines += [(smoothed + 0.5) / _UPSAMPLING + (left, top), _GAP]
    return np.concatenate(polylines)
