"""Tracing the ILM, the RPE and Bruch's membrane on the grid of a `Reflectance` (4 µm rows)."""

import cv2
import numpy as np

from octviewer.core.arrays import BoolArray, Float32Array
from octviewer.segmentation.classical.curves import (
    compute_lower_hull,
    extract_strip,
    find_guided_path,
    find_optimal_path,
    fit_spline,
    median_filter,
)
from octviewer.segmentation.classical.reflectance import COLUMN_COUNT, Reflectance

_LOW_CURVATURE = 0.003
_HIGH_CURVATURE = 0.02
"""In rows per column². The RPE may be detached at the low curvature, and is at the high one."""
_MIN_RUN_COLUMNS = COLUMN_COUNT // 10
_MAX_SHADOW_COLUMNS = COLUMN_COUNT // 7
_MIN_RETINA_ROWS = 16
_MAX_INTERPOLATION_COLUMNS = COLUMN_COUNT // 3


def trace_ilm(bscan: Reflectance) -> tuple[np.ndarray, BoolArray]:
    """Return the first edge into tissue, and where it is reliable. Thin membranes are ignored."""
    tissue = np.clip(bscan.image / bscan.inner_retina_level, 0, 1.3)
    opened = cv2.morphologyEx(tissue, cv2.MORPH_OPEN, np.ones((9, 1)))
    tissue_above = np.cumsum(np.clip(opened - 0.28, 0, 0.5), axis=0)
    score = _compute_axial_gradient(cv2.log(tissue + 1), 3) + 0.3 * _compute_axial_gradient(
        np.minimum(opened, 0.8), 12
    )
    objective = score - 0.06 * np.minimum(tissue_above, 15)
    path = find_optimal_path(objective, 0.03)
    columns = np.arange(COLUMN_COUNT)
    on_edge = median_filter(score[path, columns], 5) > 0.12
    # The optimal path skips a deep, narrow macular hole by crossing the vitreous.
    hole = ~on_edge & _fill_gaps(on_edge) & (median_filter(objective.max(axis=0), 5) > 0.4)
    path = np.where(hole, median_filter(objective.argmax(axis=0), 5), path)
    # A posterior hyaloid just above the retina has the weaker of the two edges.
    edges = _compute_axial_gradient(_decompress(bscan.image), 2)
    ilm = _snap_to_edge(edges, find_guided_path(edges, path, 0, 10, 0.025), -2, 2)
    reliable = (on_edge | hole) & (tissue_above[path, columns] < 12)
    return ilm, reliable & bscan.is_valid_at(ilm - 3) & bscan.has_signal


def trace_rpe(image: Float32Array, ilm: np.ndarray) -> np.ndarray:
    """Return the outer edge of the last bright band, which is the retinal pigment epithelium."""
    band = cv2.blur(image, (3, 5))
    rows = np.arange(len(image), dtype=np.float32)[:, None]
    peak_below = np.pad(np.maximum.accumulate(band[::-1], axis=0)[-10::-1], ((0, 9), (0, 0)))
    minimum_above = cv2.erode(np.where(rows > ilm + 3, band, 1), np.ones((40, 1)), anchor=(0, 39))
    score = (
        0.6 * band
        + np.maximum(band - minimum_above, 0)
        + np.clip(2 * (band - peak_below), -0.5, 0.3)
    )
    bridged_ilm = cv2.morphologyEx(ilm[None].astype(np.float32), cv2.MORPH_OPEN, np.ones((1, 61)))
    score = np.maximum(score, 0) * np.clip((rows - bridged_ilm - 8) / 20, 0, 1)

    # The step cost favors horizontal paths, so a coarse pass first removes tilt and curvature.
    coarse = 2 * find_optimal_path(cv2.blur(score, (4, 2))[::2, 2::4], 0.05)
    coarse = np.interp(np.arange(COLUMN_COUNT), np.arange(2, COLUMN_COUNT, 4), coarse)
    guide = fit_spline(coarse, 20)
    radius = int(np.abs(coarse - guide).max()) + 30
    band_center = fit_spline(find_guided_path(score, guide, -radius, radius, 0.12), 1.5)
    # The wide gradient separates the RPE from a brighter ellipsoid zone up to 16 rows above it.
    linear = _decompress(cv2.blur(image, (3, 1)))
    falling_edges = -_compute_axial_gradient(linear, 2)
    return _snap_to_edge(
        falling_edges,
        find_guided_path(
            falling_edges - 0.5 * _compute_axial_gradient(linear, 8), band_center, -1, 16, 0.08
        ),
        -3,
        1,
    )


def trace_bm(bscan: Reflectance, ilm: np.ndarray, rpe: np.ndarray) -> tuple[np.ndarray, BoolArray]:
    """Return a spline through the columns where the RPE is attached, and where it is reliable."""
    filtered, visible, sharp = _assess_rpe(bscan, ilm, rpe)
    if sharp.sum() < _MIN_RUN_COLUMNS:
        return rpe, np.zeros(COLUMN_COUNT, bool)
    attached = sharp & ~_find_rpe_elevations(filtered, sharp)
    for _ in range(3):
        attached &= fit_spline(rpe, 6, attached) - rpe < 1.5
    # The valley between two elevations need not reach the membrane.
    long_runs = _compute_run_lengths(attached) >= 10
    attached &= long_runs | ~_fill_gaps(long_runs) | (fit_spline(rpe, 12, long_runs) - rpe < 4)
    trend = fit_spline(rpe, 12, attached)
    bm = trend + fit_spline((rpe - trend) * attached, 4, attached | ~_dilate_mask(attached, 6))

    shadowed = (
        _compute_run_lengths(~visible & (np.abs(bm - ilm) > _MIN_RETINA_ROWS)) > _MAX_SHADOW_COLUMNS
    )
    supported = _dilate_mask(attached, _MAX_INTERPOLATION_COLUMNS) & (
        _fill_gaps(attached) | _dilate_mask(attached, COLUMN_COUNT // 6)
    )
    return bm, _fill_gaps(visible) & ~shadowed & supported & (bm > ilm - 2) & bscan.is_valid_at(
        bm + 1
    )


def find_ilm_errors(bscan: Reflectance, ilm: np.ndarray, rpe: np.ndarray) -> BoolArray:
    """Return where `ilm` lies on the outer retina below dim tissue, and not in a macular hole."""
    level_above = extract_strip(bscan.image, ilm, -30, -6).mean(axis=0)
    thin = rpe - ilm < 2 * _MIN_RETINA_ROWS
    return thin & (
        (median_filter(level_above, 5) > 0.2 * bscan.inner_retina_level)
        | ~_fill_gaps(~thin & bscan.has_signal)
    )


def is_retina(bscan: Reflectance, ilm: np.ndarray, rpe: np.ndarray, valid: BoolArray) -> bool:
    """Test for two smooth boundaries below a dark vitreous, since any image has an optimal path."""
    if valid.sum() < COLUMN_COUNT // 5:
        return False
    roughness = sum(np.median(np.abs(curve - fit_spline(curve, 3))[valid]) for curve in (ilm, rpe))
    vitreous = np.median(
        np.abs(cv2.blur(extract_strip(bscan.image, ilm, -30, -5), (5, 5))).mean(axis=0)[valid]
    )
    return bool(roughness < 3 and vitreous < 0.22 * bscan.inner_retina_level)


def _assess_rpe(
    bscan: Reflectance, ilm: np.ndarray, rpe: np.ndarray
) -> tuple[np.ndarray, BoolArray, BoolArray]:
    """Return `rpe` without outliers, where its band is visible, and where its edge is sharp."""
    strip = extract_strip(cv2.blur(bscan.image, (3, 3)), rpe, -45, 15)
    above = strip[:38]
    band = strip[38:46].max(axis=0)
    below = strip[48:].mean(axis=0)
    # The optic disc has no dark layer between its surface and a bright band.
    retina = np.arange(-45, -7)[:, None] + rpe > ilm + 3
    contrast_above = band - np.where(retina, above, 1).min(axis=0)
    visible = _remove_short_end_runs(
        (median_filter(contrast_above, 5) > 0.15) & bscan.has_signal, rpe
    )
    if not visible.any():
        return rpe, visible, visible
    contrast_below = median_filter(band - below, 5)
    sharp = visible & (contrast_below > 0.5 * np.median(contrast_below[visible]))
    # At the rim of the optic disc the bright band continues downwards.
    sharp &= ~_dilate_mask(~_fill_gaps(visible) & bscan.has_signal, 8)
    trend = fit_spline(rpe, 20, sharp)
    filtered = trend + median_filter(rpe - trend, 9)
    return filtered, visible, _compute_run_lengths(sharp & (np.abs(rpe - filtered) < 3)) > 5


def _find_rpe_elevations(rpe: np.ndarray, sharp: BoolArray) -> BoolArray:
    """Return where the RPE's curvature is high, or low but irregular, unlike that of the globe."""
    hull = compute_lower_hull(rpe, sharp, _HIGH_CURVATURE)
    columns = np.flatnonzero(sharp)
    globe_curvature = min(2 * np.polyfit(columns, hull[columns], 2)[0], 0)
    height = (
        compute_lower_hull(rpe, sharp, max(_LOW_CURVATURE + 0.7 * globe_curvature, -_LOW_CURVATURE))
        - hull
    )
    convex = (height > 2) & _fill_gaps(sharp)
    spline_error: np.ndarray = rpe - fit_spline(rpe, 9, sharp)
    residual = np.minimum(np.abs(spline_error), 2)
    expected_residual = (
        0.7 + 0.6 * (_compute_run_lengths(convex) / COLUMN_COUNT) ** 2
    )  # A lesion rarely spans the B-scan.
    run_ids = np.cumsum(~convex)
    excess = np.bincount(run_ids, (residual - expected_residual) * (convex & sharp))
    return (hull - rpe > 2.5) | (convex & (excess[run_ids] > 0))


def _remove_short_end_runs(visible: BoolArray, rpe: np.ndarray) -> BoolArray:
    """Remove short runs at either end, such as bright tissue in the optic disc."""
    continuous = np.abs(np.diff(rpe, prepend=rpe[0])) < 10
    lengths = _compute_run_lengths(visible)
    visible = (lengths > 5) & _fill_gaps(lengths > 14)
    connected = (_compute_run_lengths(~visible) < 10) & continuous
    return visible & _fill_gaps(visible & (_compute_run_lengths(connected) > _MIN_RUN_COLUMNS))


def _compute_run_lengths(mask: BoolArray) -> np.ndarray:
    """Return the length of the run that contains each True element, and 0 for the others."""
    runs = np.cumsum(~mask)
    return np.bincount(runs, mask)[runs] * mask


def _fill_gaps(mask: BoolArray) -> BoolArray:
    return np.logical_or.accumulate(mask) & np.logical_or.accumulate(mask[::-1])[::-1]


def _snap_to_edge(edges: np.ndarray, curve: np.ndarray, first: int, last: int) -> np.ndarray:
    """Move `curve` to the centroid of the strongest edge from `first` to `last` rows below it."""
    strip = np.maximum(extract_strip(edges, curve, first, last), 0)
    weights = np.maximum(strip - 0.7 * strip.max(axis=0), 0) + 1e-6
    return curve + np.arange(first, last + 1) @ weights / weights.sum(axis=0)


def _decompress(image: np.ndarray) -> np.ndarray:
    """Approximate linear intensity, since display compression widens every bright band."""
    return np.square(np.maximum(image, 0))


def _dilate_mask(mask: BoolArray, radius: int) -> BoolArray:
    return np.convolve(mask, np.ones(2 * radius + 1), "same") > 0


def _compute_axial_gradient(image: np.ndarray, row_count: int) -> np.ndarray:
    """Return the mean of `row_count` rows below each row, minus the mean of as many above."""
    kernel = np.sign(np.arange(-row_count, row_count + 1)) / row_count
    return cv2.sepFilter2D(image, -1, np.ones(1), kernel, borderType=cv2.BORDER_REPLICATE)
