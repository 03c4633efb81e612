"""Bruch's membrane as a smooth curve, for where a lesion hides it from the network."""

import cv2
import numpy as np
from numpy.polynomial import chebyshev

from octviewer.core.arrays import Float32Array, UInt8Array, find_runs
from octviewer.inference.engine import NamedArrays
from octviewer.segmentation.compact import BM, ILM, InputRegion

_MIN_DOME_FRACTION = 0.35
"""Of the median distance from the ILM to BM."""
_DEGREE = 5
_RIDGE = 0.01
"""Penalizes the terms above the quadratic, so that a wide gap is bridged by a parabola."""
_OUTLIER_ROWS = 2
_FULL_EFFECT_PED_ROWS = 4
_RESIDUAL_SIGMA_COLUMNS = 10
_UNCERTAINTY_RANGE = (0.5, 1.5)
"""In rows. The network's BM is kept below the first value, and replaced above the second."""


def fit_bm(bm: Float32Array, rpe_bottom: Float32Array, uncertainty: Float32Array) -> Float32Array:
    """Under a PED, replace the uncertain parts of `bm` with a robust fit to its certain parts."""
    basis = chebyshev.chebvander(np.linspace(-1, 1, len(bm)), _DEGREE)
    precision = 1 / (0.25 + uncertainty.astype(np.float64) ** 2)
    ridge = np.diag(np.arange(_DEGREE + 1) > 2) * _RIDGE * precision.sum()
    weights = precision
    for _ in range(4):
        weighted = basis.T * weights
        curve = basis @ np.linalg.solve(weighted @ basis + ridge, weighted @ bm)
        weights = precision / (1 + ((bm - curve) / _OUTLIER_ROWS) ** 2)
    # Carrying nearby residuals into a gap avoids a step at its edge.
    sums = np.stack([weights * (bm - curve), weights])
    residual, support = cv2.GaussianBlur(sums, (81, 1), _RESIDUAL_SIGMA_COLUMNS)
    curve += residual / (support + 0.02)
    replaced = np.interp(cv2.blur(uncertainty[None], (9, 1))[0], _UNCERTAINTY_RANGE, (0, 1))
    replaced *= np.minimum((bm - rpe_bottom) / _FULL_EFFECT_PED_ROWS, 1)
    return np.maximum(bm + replaced * (curve - bm), rpe_bottom, dtype=np.float32)


def restore_missed_ped(outputs: NamedArrays, image: UInt8Array, region: InputRegion) -> None:
    """Where the network's BM follows a wide dome, use the classical tracer's if it is far deeper.

    Flattening removes a dome that spans most of the B-scan, and the network then takes the
    detached RPE for BM. `outputs` is changed in place. `image` is the cropped B-scan.
    """
    boundaries = outputs["boundaries"]
    column_count = boundaries.shape[1]
    top = region.get_top(column_count) / region.row_height
    min_height = _MIN_DOME_FRACTION * np.median(boundaries[BM] - boundaries[ILM])
    bm = top + boundaries[BM]
    half_widths = (column_count // 8, column_count // 4, column_count * 2 // 5)
    dome_heights = ((bm[: -2 * k] + bm[2 * k :]) / 2 - bm[k:-k] for k in half_widths)
    if max(heights.max() for heights in dome_heights) < min_height:
        return
    from octviewer.segmentation.classical.segmenter import find_boundaries  # imports SciPy

    traced = cv2.resize(find_boundaries(image).bm[None], (column_count, 1))[0]
    traced_columns = np.flatnonzero(np.isfinite(traced))
    if not len(traced_columns):
        return
    columns = np.arange(column_count)
    traced = np.interp(columns, traced_columns, traced[traced_columns], np.nan, np.nan)
    excess = traced / region.row_height - bm
    for run in find_runs(excess > 0):
        heights = excess[run]
        is_anchored = max(heights[0], heights[-1]) < min_height / 2  # both agree on either side
        if is_anchored and heights.max() >= min_height and len(heights) >= column_count // 4:
            boundaries[BM, run] += heights
            outputs["uncertainty"][1, run] = 0
