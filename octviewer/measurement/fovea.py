"""Locating the fovea, where the inner retinal layers are thinnest.

Edema fills the pit in total thickness, but its fluid collects in and below the INL. The layers
above the INL stay thin at the fovea, and thick on a ring around it.
"""

import cv2
import numpy as np

from octviewer.core.arrays import Float32Array
from octviewer.measurement.thickness import ThicknessMap

_PIXEL_MM = 0.05
_SMOOTHING_MM = 0.2
"""A standard deviation that spans several B-scans, so that one wrong B-scan makes no pit."""
_MIN_COVERAGE = 0.5
_RIM_RADIUS_MM = 1.0
_RIM_SAMPLE_COUNT = 12
_MIN_RIM_SAMPLE_COUNT = 6
_MIN_CONTRAST = 0.25
"""Of the pit against its rim: 1 - pit / rim."""
_PRIOR_SIGMA_MM = 2.0
_MAX_OFFSET_MM = 2.5


def find_fovea_mm(
    inner_retina: ThicknessMap, scan_center_mm: tuple[float, float]
) -> tuple[float, float] | None:
    """Return the (x, y) of the deepest pit in `inner_retina`, preferring one near the scan center.

    Return None if no pit is both distinct and surrounded by segmented A-scans.
    """
    smoothed = _smooth_map(inner_retina)
    values = smoothed.values_um
    # NaN counts as lower than any value, so a slope into an unsegmented area is no minimum.
    filled = np.pad(np.nan_to_num(values, nan=-1), 1, constant_values=-1)
    local_minima = cv2.erode(filled, np.ones((5, 5), np.uint8))[1:-1, 1:-1]
    rows, columns = np.nonzero(values == local_minima)
    x, y = smoothed.get_position_mm(rows, columns)
    offsets_mm = np.hypot(x - scan_center_mm[0], y - scan_center_mm[1])
    contrast = 1 - values[rows, columns] / np.maximum(_measure_rims(values, rows, columns), 1e-3)
    is_pit = (contrast >= _MIN_CONTRAST) & (offsets_mm <= _MAX_OFFSET_MM)
    is_pit &= local_minima[rows, columns] >= 0
    if not is_pit.any():
        return None
    prior = np.exp(-0.5 * (offsets_mm / _PRIOR_SIGMA_MM) ** 2)
    best = np.where(is_pit, contrast * prior, 0).argmax()
    row, column = rows[best], columns[best]
    x, y = smoothed.get_position_mm(
        row + _interpolate_minimum(values[row - 1 : row + 2, column]),
        column + _interpolate_minimum(values[row, column - 1 : column + 2]),
    )
    return float(x), float(y)


def _smooth_map(thickness: ThicknessMap) -> ThicknessMap:
    """Resample to about `_PIXEL_MM` and blur, ignoring NaN."""
    left, top, right, bottom = thickness.extent_mm
    size = [
        min(max(round(length_mm / _PIXEL_MM), 1), max(thickness.values_um.shape))
        for length_mm in (right - left, bottom - top)
    ]
    is_valid = np.isfinite(thickness.values_um)
    total, weight = (
        cv2.GaussianBlur(
            cv2.resize(plane, size, interpolation=cv2.INTER_AREA), (0, 0), _SMOOTHING_MM / _PIXEL_MM
        )
        for plane in (np.where(is_valid, thickness.values_um, 0), is_valid.astype(np.float32))
    )
    values = total / np.where(weight >= _MIN_COVERAGE, weight, np.nan)
    return ThicknessMap(values, thickness.extent_mm)


def _measure_rims(values: Float32Array, rows: np.ndarray, columns: np.ndarray) -> Float32Array:
    """Return the lower quartile on a circle around each pixel, or 0 if too little is segmented.

    The lower quartile rejects a trough, such as the temporal raphe or one wrong B-scan.
    """
    radius = round(_RIM_RADIUS_MM / _PIXEL_MM)
    angles = np.linspace(0, 2 * np.pi, _RIM_SAMPLE_COUNT, endpoint=False)
    dy, dx = np.rint(radius * (1 + np.stack([np.sin(angles), np.cos(angles)]))).astype(int)
    padded = np.pad(values, radius, constant_values=np.nan)
    samples = np.sort(padded[rows[:, None] + dy, columns[:, None] + dx])  # NaN sorts last
    counts = np.isfinite(samples).sum(axis=1)
    quartiles = samples[np.arange(len(samples)), np.maximum(counts - 1, 0) // 4]
    return np.where(counts >= _MIN_RIM_SAMPLE_COUNT, quartiles, np.float32(0))


def _interpolate_minimum(samples: Float32Array) -> float:
    """Return the vertex of the parabola through three samples, relative to the middle one."""
    before, middle, after = samples.tolist()
    return (before - after) / max(2 * (before - 2 * middle + after), 1e-9)
